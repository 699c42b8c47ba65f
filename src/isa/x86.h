// Horizontal sums that AVX2 and AVX-512 share.
#pragma once

#include <immintrin.h>

#include "vectors.h"

namespace adawidth {
namespace {

inline Floats4 sum_each_256(__m256 a, __m256 b, __m256 c, __m256 d) {
  const auto pairs = [](__m256 x, __m256 y) {
    return _mm256_shuffle_ps(x, y, 0x88) + _mm256_shuffle_ps(x, y, 0xdd);
  };
  const __m256 sums = pairs(pairs(a, b), pairs(c, d));
  return _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1);
}

}  // namespace
}  // namespace adawidth
