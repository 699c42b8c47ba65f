// 64-bit Arm, with the dot product where the including file asks for it.
#pragma once

#include <arm_neon.h>

#define ADAWIDTH_REGISTERS 32
#include "four_lanes.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
inline Floats load_halves(const char* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
inline Shorts to_halves(Floats values) { return bit_cast<Shorts>(vcvt_f16_f32(values)); }

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) {
  return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d));
}

}  // namespace
}  // namespace adawidth

#include "loops.h"
