// AVX2 with F16C and FMA.
#define ADAWIDTH_LANES 8
#define ADAWIDTH_REGISTERS 16
#include "x86.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline Floats load_halves(const char* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
inline Shorts to_halves(Floats values) { return Shorts(_mm256_cvtps_ph(values, 0)); }

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) { return sum_each_256(a, b, c, d); }

inline Ints load_bytes(const char* from) {
  return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

template <class RowAt>
inline void load_quads(RowAt row_at, size_t r, Words& first, Words& second) {
  const char *low = row_at(r), *high = row_at(r + 4);
  first = Words(_mm256_set_m128i(load<__m128i>(high), load<__m128i>(low)));
  second = Words(_mm256_set_m128i(load<__m128i>(high + 16), load<__m128i>(low + 16)));
}

inline void order_lanes(Words&, Words&) {}

inline Words zip_low(Words a, Words b) {
  return Words(_mm256_unpacklo_epi32(__m256i(a), __m256i(b)));
}
inline Words zip_high(Words a, Words b) {
  return Words(_mm256_unpackhi_epi32(__m256i(a), __m256i(b)));
}

// Each lane holds two 16-bit sums.
constexpr size_t kNarrowSteps = 8, kCodeBits = 4;
inline Ints widened(Ints sums) {
  return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
}
inline Ints add_products(Ints sums, Words codes, const int8_t* weights) {
  const __m256i products =
      _mm256_maddubs_epi16(__m256i(codes), _mm256_set1_epi32(load<int32_t>(weights)));
  sums = Ints(_mm256_add_epi16(__m256i(sums), products));
  asm("" : "+x"(sums));  // or the compiler regroups the additions and runs out of registers
  return sums;
}

inline unsigned bits_of(Floats values, float floor) {
  return _mm256_movemask_ps(__m256(values >= floor));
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
