// Loops over one query or row: quantisation, norms and conversion.
#pragma once

#include "band_loops.h"

namespace adawidth {
namespace {

// `rounding` is the relative error to allow for in an fp32 sum of the row's products.
void quantise_band(const float* query, const float* scales, float rounding, QueryBand& out) {
  Floats weights[kBandBytes / kLanes], largest{}, total{};
  for (size_t j = 0; j < kBandBytes; j += kLanes) {
    const Ints is_code = lane_numbers() < int32_t(kBandCodes - j);
    const Ints weight = Ints(load<Floats>(query + j) * load<Floats>(scales + j)) & is_code;
    const Floats magnitude = Floats(weight & 0x7fffffff);
    weights[j / kLanes] = Floats(weight);
    largest = larger(largest, magnitude);
    total += magnitude;
  }
  float peak = 1e-30f;
  for (size_t lane = 0; lane < kLanes; ++lane) peak = largest[lane] > peak ? largest[lane] : peak;
  out.unit = peak / 32760;
  const float per_unit = 1 / out.unit;
  for (size_t j = 0; j < kBandBytes; j += kLanes) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const Ints codes = Ints(weights[j / kLanes] * per_unit + 0x1.8p23f) - Ints(splat(0x1.8p23f));
    store(out.codes + j, __builtin_convertvector(codes, Shorts));
  }
  // Each of the row's codes is at most 127 and off by half a step; each of ours by half a unit.
  out.error = sum_each(total, total, total, total)[0] * (0.501f + 128 * rounding) +
              out.unit * (0.51f * 127 * kBandCodes);
}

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

void widen(const char* halves, size_t count, float* out) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load_halves(halves + 2 * i));
  if (i == count) return;
  const Floats rest = load_few<uint16_t>(halves + 2 * i, count - i);
  std::memcpy(out + i, &rest, (count - i) * sizeof(float));
}

void narrow(const float* values, size_t count, char* halves) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(halves + 2 * i, to_halves(load<Floats>(values + i)));
  if (i == count) return;
  const Shorts rest = to_halves(load_few<float>(values + i, count - i));
  std::memcpy(halves + 2 * i, &rest, (count - i) * 2);
}

}  // namespace
}  // namespace adawidth
