#include "avx512.h"

namespace adawidth {
extern const Kernels kAvx512 = make_kernels("avx512");
}
