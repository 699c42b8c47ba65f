// 64-bit Arm.
#include <arm_neon.h>

#define ADAWIDTH_LANES 4
#include "vectors.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
inline Floats load_halves(const char* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
inline Shorts to_halves(Floats values) { return bit_cast<Shorts>(vcvt_f16_f32(values)); }

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) {
  return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d));
}

inline Ints4 sum_each(Ints a, Ints b, Ints c, Ints d) {
  return vpaddq_s32(vpaddq_s32(a, b), vpaddq_s32(c, d));
}

constexpr size_t kCodesAtOnce = 8;
inline int16x8_t load_codes(const char* from) { return vmovl_s8(load<int8x8_t>(from)); }

inline Ints add_products(int16x8_t codes, const int16_t* weights, Ints sums) {
  const int16x8_t factors = vld1q_s16(weights);
  return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(codes), vget_low_s16(factors)), codes,
                        factors);
}

inline size_t pack(Ints mask, Words values, void* to) {
  return pack_lane_by_lane(mask, values, to);
}

}  // namespace
}  // namespace adawidth

#include "loops.h"

namespace adawidth {
extern const Kernels kNeon = make_kernels("neon");
}
