// Loops over one query or row: norms and conversion.
#pragma once

#include "row_loops.h"

namespace adawidth {
namespace {

// In double, so that no finite fp32 input overflows or vanishes.
double sum_squares(const float* values, size_t count) {
  typedef double Doubles __attribute__((vector_size(4 * kLanes)));
  constexpr size_t kEach = kLanes / 2;
  const auto squares_at = [&](size_t i) {
    Doubles wide;
    for (size_t lane = 0; lane < kEach; ++lane) wide[lane] = values[i + lane];
    return wide * wide;
  };
  Doubles sums[4] = {};
  size_t i = 0;
  for (; i + 4 * kEach <= count; i += 4 * kEach)
    for (size_t chain = 0; chain < 4; ++chain) sums[chain] += squares_at(i + chain * kEach);
  for (; i + kEach <= count; i += kEach) sums[0] += squares_at(i);
  const Doubles sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double total = 0;
  for (size_t lane = 0; lane < kEach; ++lane) total += sum[lane];
  for (; i < count; ++i) total += double(values[i]) * values[i];
  return total;
}

float sum_triples(const float* a, const float* b, const float* c, size_t count) {
  Floats sums[kRun / kLanes] = {}, total{};
  for (size_t run = 0; run < count; run += kRun) {
    for (size_t v = 0, j = run; v < kRun / kLanes; ++v, j += kLanes)
      sums[v] =
          multiply_add(load<Floats>(a + j) * load<Floats>(b + j), load<Floats>(c + j), sums[v]);
  }
  for (const Floats sum : sums) total += sum;
  return sum_of_lanes(total);
}

void widen(const char* halves, size_t count, float* out) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load_halves(halves + 2 * i));
  if (i == count) return;
  const Floats rest = load_few<Values::kHalves>(halves + 2 * i, count - i);
  std::memcpy(out + i, &rest, (count - i) * sizeof(float));
}

void narrow(const float* values, size_t count, char* halves) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(halves + 2 * i, to_halves(load<Floats>(values + i)));
  if (i == count) return;
  const Shorts rest = to_halves(load_few<Values::kFloats>(values + i, count - i));
  std::memcpy(halves + 2 * i, &rest, (count - i) * 2);
}

}  // namespace
}  // namespace adawidth
