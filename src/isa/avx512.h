// AVX-512 F and BW, with VNNI where the including file is built for it.
#pragma once

// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#define ADAWIDTH_LANES 16
#define ADAWIDTH_REGISTERS 32
#include "x86.h"

namespace adawidth {
namespace {

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
inline Floats load_halves(const char* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
inline Shorts to_halves(Floats values) { return Shorts(_mm512_cvtps_ph(values, 0)); }

inline __m256 fold(Floats v) {
  return _mm512_castps512_ps256(v) + __m256(_mm512_extractf64x4_pd(__m512d(v), 1));
}

inline Floats4 sum_each(Floats a, Floats b, Floats c, Floats d) {
  return sum_each_256(fold(a), fold(b), fold(c), fold(d));
}

inline Ints load_bytes(const char* from) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from))); }

inline Words load_two_rows(const char* first, const char* second) {
  if (__builtin_constant_p(second - first) && second - first == 32) return load<Words>(first);
  const __m512i low = _mm512_castsi256_si512(load<__m256i>(first));
  return Words(_mm512_inserti64x4(low, load<__m256i>(second), 1));
}

template <class RowAt>
inline void load_quads(RowAt row_at, size_t r, Words& first, Words& second) {
  first = load_two_rows(row_at(2 * r), row_at(2 * r + 1));
  second = load_two_rows(row_at(2 * r + 8), row_at(2 * r + 9));
}

// Each holds two words of eight rows: the even rows' first and second, then the odd rows'.
inline void order_lanes(Words& first, Words& second) {
  const Words places{0, 8, 1, 9, 2, 10, 3, 11, 16, 24, 17, 25, 18, 26, 19, 27};
  const __m512i early = __m512i(first), late = __m512i(second);
  first = Words(_mm512_permutex2var_epi32(early, __m512i(places), late));
  second = Words(_mm512_permutex2var_epi32(early, __m512i(places + 4), late));
}

inline Words zip_low(Words a, Words b) {
  return Words(_mm512_unpacklo_epi32(__m512i(a), __m512i(b)));
}
inline Words zip_high(Words a, Words b) {
  return Words(_mm512_unpackhi_epi32(__m512i(a), __m512i(b)));
}

#if defined(__AVX512VNNI__)
constexpr size_t kNarrowSteps = SIZE_MAX, kCodeBits = 8;
inline Ints widened(Ints sums) { return sums; }
inline Ints add_products(Ints sums, Words codes, const int8_t* weights) {
  // With the intrinsic, GCC copies each sum to another register and back.
  asm("vpdpbusd %2, %1, %0"
      : "+v"(sums)
      : "v"(codes), "v"(_mm512_set1_epi32(load<int32_t>(weights))));
  return sums;
}
#else
// Each lane holds two 16-bit sums.
constexpr size_t kNarrowSteps = 8, kCodeBits = 4;
inline Ints widened(Ints sums) {
  return Ints(_mm512_madd_epi16(__m512i(sums), _mm512_set1_epi16(1)));
}
inline Ints add_products(Ints sums, Words codes, const int8_t* weights) {
  const __m512i products =
      _mm512_maddubs_epi16(__m512i(codes), _mm512_set1_epi32(load<int32_t>(weights)));
  return Ints(_mm512_add_epi16(__m512i(sums), products));
}
#endif

inline unsigned bits_of(Floats values, float floor) {
  return _mm512_cmp_ps_mask(values, splat(floor), _CMP_GE_OQ);
}

inline size_t pack(Ints mask, Words values, void* to) {
  const __mmask16 bits = _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
  store(to, _mm512_maskz_compress_epi32(bits, __m512i(values)));
  return __builtin_popcount(bits);
}

}  // namespace
}  // namespace adawidth

#include "loops.h"
