// AVX-512 F and BW, with VNNI where the including file is built for it.
#pragma once

// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#define ADAWIDTH_LANES 16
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

inline __m256i fold(Ints v) {
  return _mm256_add_epi32(_mm512_castsi512_si256(__m512i(v)),
                          _mm512_extracti64x4_epi64(__m512i(v), 1));
}

template <class Vector>
inline auto sum_each(Vector a, Vector b, Vector c, Vector d) {
  return sum_each_256(fold(a), fold(b), fold(c), fold(d));
}

constexpr size_t kCodesAtOnce = 32;
inline __m512i load_codes(const char* from) { return _mm512_cvtepi8_epi16(load<__m256i>(from)); }

inline Ints add_products(__m512i codes, const int16_t* weights, Ints sums) {
#if defined(__AVX512VNNI__)
  return Ints(_mm512_dpwssd_epi32(__m512i(sums), codes, load<__m512i>(weights)));
#else
  return sums + Ints(_mm512_madd_epi16(codes, load<__m512i>(weights)));
#endif
}

inline size_t pack(Ints mask, Words values, void* to) {
  const __mmask16 bits = _mm512_test_epi32_mask(__m512i(mask), __m512i(mask));
  store(to, _mm512_maskz_compress_epi32(bits, __m512i(values)));
  return __builtin_popcount(bits);
}

}  // namespace
}  // namespace adawidth

#include "loops.h"
