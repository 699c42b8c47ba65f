#include "avx512.h"

namespace adawidth {
extern const Kernels kAvx512Vnni = make_kernels("avx512vnni");
}
