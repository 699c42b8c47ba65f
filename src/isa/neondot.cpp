#define ADAWIDTH_ARM_DOT_PRODUCT
#include "neon.h"

namespace adawidth {
extern const Kernels kNeonDot = make_kernels("neondot");
}
