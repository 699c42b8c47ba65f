// The loop that adds one band of scattered rows to partial sums, four rows at a time.
// A row's sum does not depend on its neighbours or its place among the four.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

// About 48 lines in flight keep the memory system full without evicting each other.
inline size_t rows_ahead(size_t bytes) {
  return bytes > 12 * kLine ? 4 : bytes > 2 * kLine ? 48 * kLine / bytes : 24;
}

inline void add_to(float* sums, Floats4 values) { store(sums, load<Floats4>(sums) + values); }

template <Values kValues>
constexpr size_t kValueBytes = kValues == Values::kFloats ? 4 : 2;

template <Values kValues>
inline Floats load_values(const char* from, const char* residuals) {
  if constexpr (kValues == Values::kFloats) return load<Floats>(from);
  if constexpr (kValues == Values::kHalves) return load_halves(from);
  return Floats(Words(load_halves(from)) + (Words(load_bytes(residuals)) << kResidualShift));
}

// `count` < kLanes values, then zeros.
template <Values kValues>
inline Floats load_few(const void* from, size_t count, const char* residuals = nullptr) {
  char padded[kLanes * kValueBytes<kValues>] = {}, padded_residuals[kLanes] = {};
  std::memcpy(padded, from, count * kValueBytes<kValues>);
  if constexpr (kValues == Values::kRefinedHalves) std::memcpy(padded_residuals, residuals, count);
  return load_values<kValues>(padded, padded_residuals);
}

template <Values kValues, Terms kTerms>
void add_rows(const float* query, const RowBand& band, float* sums, float* squares) {
  constexpr size_t kSize = kValueBytes<kValues>, kStep = 32;
  constexpr bool kSquares = kTerms == Terms::kProductsAndSquares;
  const size_t count = band.count, length = band.length, offset = band.offset;
  if (length == 0) return;
  const size_t bytes = length * kSize, ahead = rows_ahead(bytes), rest = length % kLanes;
  for (size_t i = 0; i < ahead && i < count; ++i) {
    prefetch(band.rows[i] + offset, bytes);
    __builtin_prefetch(band.rows[i] + offset + bytes - 1);
  }
  for (size_t i = 0; i < count; i += 4) {
    const char *rows[4], *later[4], *residuals[4];
    for (size_t r = 0; r < 4; ++r) {
      rows[r] = band.rows[i + r] + offset;
      later[r] = band.rows[i + r + ahead] + offset;
      residuals[r] = rows[r];
      if constexpr (kValues == Values::kRefinedHalves)
        residuals[r] = band.residuals[i + r] + band.residual_offset;
    }
    Floats sum[4][2] = {}, square[4] = {};
    const auto add = [&](size_t chain, Floats weights, auto values_of) {
#pragma GCC unroll 4
      for (size_t r = 0; r < 4; ++r) {
        const Floats values = values_of(r);
        if constexpr (kTerms == Terms::kNegatedDistances) {
          sum[r][chain] = multiply_add(weights - values, weights - values, sum[r][chain]);
        } else {
          sum[r][chain] = multiply_add(weights, values, sum[r][chain]);
        }
        if constexpr (kSquares) square[r] = multiply_add(values, values, square[r]);
      }
    };
    const auto add_vector = [&](size_t chain, size_t j) {
      add(chain, load<Floats>(query + j),
          [&](size_t r) { return load_values<kValues>(rows[r] + j * kSize, residuals[r] + j); });
    };
    size_t j = 0;
    for (; j + kStep <= length; j += kStep) {
      for (size_t r = 0; r < 4; ++r) prefetch(later[r] + j * kSize, kStep * kSize);
#pragma GCC unroll 8
      for (size_t v = 0; v < kStep / kLanes; ++v) add_vector(v % 2, j + v * kLanes);
    }
    for (size_t r = 0; r < 4; ++r) {
      prefetch(later[r] + j * kSize, (length - j) * kSize);
      __builtin_prefetch(later[r] + bytes - 1);
    }
    for (; j + kLanes <= length; j += kLanes) add_vector(0, j);
    if (rest && j) {
      // Reread the band's last whole vector, so that nothing past the row is touched.
      const size_t from = length - kLanes;
      const Ints fresh = lane_numbers() >= int32_t(kLanes - rest);
      add(1, Floats(load<Ints>(query + from) & fresh), [&](size_t r) {
        return Floats(Ints(load_values<kValues>(rows[r] + from * kSize, residuals[r] + from)) &
                      fresh);
      });
    } else if (rest) {
      add(1, load_few<Values::kFloats>(query, rest),
          [&](size_t r) { return load_few<kValues>(rows[r], rest, residuals[r]); });
    }
    const Floats4 totals = sum_each(sum[0][0] + sum[0][1], sum[1][0] + sum[1][1],
                                    sum[2][0] + sum[2][1], sum[3][0] + sum[3][1]);
    add_to(sums + i, kTerms == Terms::kNegatedDistances ? -totals : totals);
    if constexpr (kSquares)
      add_to(squares + i, sum_each(square[0], square[1], square[2], square[3]));
  }
}

}  // namespace
}  // namespace adawidth
