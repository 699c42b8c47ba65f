#include "neon.h"

namespace adawidth {
extern const Kernels kNeon = make_kernels("neon");
}
