// The primitives that 128-bit instruction sets share, in the compiler's own vector operations.
#pragma once

#define ADAWIDTH_LANES 4
#include "vectors.h"

namespace adawidth {
namespace {

inline Ints load_bytes(const char* from) {
  return __builtin_convertvector(load<Bytes>(from), Ints);
}

template <class RowAt>
inline void load_quads(RowAt row_at, size_t r, Words& first, Words& second) {
  first = load<Words>(row_at(r));
  second = load<Words>(row_at(r) + 16);
}

inline void order_lanes(Words&, Words&) {}

inline Words zip_low(Words a, Words b) { return Words{a[0], b[0], a[1], b[1]}; }
inline Words zip_high(Words a, Words b) { return Words{a[2], b[2], a[3], b[3]}; }

inline unsigned bits_of(Floats values, float floor) {
  const Ints bits = (values >= floor) & Ints{1, 2, 4, 8};
  return (bits[0] | bits[1]) | (bits[2] | bits[3]);
}

inline size_t pack(Ints mask, Words values, void* to) {
  size_t count = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    store(static_cast<uint32_t*>(to) + count, uint32_t{values[lane]});
    count -= mask[lane];
  }
  return count;
}

#if defined(ADAWIDTH_ARM_DOT_PRODUCT)
constexpr size_t kNarrowSteps = SIZE_MAX, kCodeBits = 4;
inline Ints widened(Ints sums) { return sums; }
inline Ints add_products(Ints sums, Words codes, const int8_t* weights) {
  return vdotq_s32(sums, int8x16_t(codes), int8x16_t(vdupq_n_s32(load<int32_t>(weights))));
}
#else
// Each lane holds two 16-bit sums.
constexpr size_t kNarrowSteps = 8, kCodeBits = 4;
inline Ints widened(Ints sums) { return (Ints(Words(sums) << 16) >> 16) + (sums >> 16); }
inline Ints add_products(Ints sums, Words codes, const int8_t* weights) {
  typedef int16_t Signed __attribute__((vector_size(16)));
  typedef uint16_t Unsigned __attribute__((vector_size(16)));
  const Unsigned both = Unsigned(load<int32_t>(weights) + Ints{});
  const Signed even = (Signed(both << 8) >> 8) * (Signed(codes) & 0xff);
  const Signed odd = (Signed(both) >> 8) * (Signed(codes) >> 8);
  return Ints(Signed(sums) + even + odd);
}
#endif

}  // namespace
}  // namespace adawidth
