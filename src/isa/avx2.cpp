// AVX2 with F16C and FMA.
#define ADAWIDTH_LANES 8
#include "x86.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats load_halves(const char* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
inline Shorts to_halves(Floats values) { return Shorts(_mm256_cvtps_ph(values, 0)); }

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) { return sum_each_256(a, b, c, d); }

inline Ints4 sum_each(Ints a, Ints b, Ints c, Ints d) {
  return sum_each_256(__m256i(a), __m256i(b), __m256i(c), __m256i(d));
}

constexpr size_t kCodesAtOnce = 16;
inline __m256i load_codes(const char* from) { return _mm256_cvtepi8_epi16(load<__m128i>(from)); }

inline Ints add_products(__m256i codes, const int16_t* weights, Ints sums) {
  sums += Ints(_mm256_madd_epi16(codes, load<__m256i>(weights)));
  asm("" : "+x"(sums));  // or the compiler regroups the additions and runs out of registers
  return sums;
}

// For each 8-bit mask, the numbers of its set bits, packed to the front.
struct SetBits {
  uint8_t lanes[256][8] = {};
  constexpr SetBits() {
    for (int mask = 0; mask < 256; ++mask)
      for (int lane = 0, count = 0; lane < 8; ++lane)
        if (mask >> lane & 1) lanes[mask][count++] = lane;
  }
};
constexpr SetBits kSetBits;

inline size_t pack(Ints mask, Words values, void* to) {
  const unsigned bits = _mm256_movemask_ps(__m256(mask));
  const __m128i lanes = _mm_cvtsi64_si128(load<int64_t>(kSetBits.lanes[bits]));
  store(to, _mm256_permutevar8x32_epi32(__m256i(values), _mm256_cvtepu8_epi32(lanes)));
  return __builtin_popcount(bits);
}

}  // namespace
}  // namespace adawidth

#include "loops.h"

namespace adawidth {
extern const Kernels kAvx2 = make_kernels("avx2");
}
