// Loops over the partial sums of a shortlist, without branches on the data.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

template <class ValuesAt>
inline size_t positions_reaching(size_t count, float floor, uint32_t* positions, ValuesAt values) {
  size_t found = 0, i = 0;
  for (; i + kLanes <= count; i += kLanes)
    found += append_positions(values(i) >= floor, i, positions + found);
  const Ints inside = lane_numbers() < int32_t(count - i);
  return found + append_positions((values(i) >= floor) & inside, i, positions + found);
}

size_t reaching(Partials partials, size_t count, float error_weight, float tail_weight, float floor,
                uint32_t* positions) {
  return positions_reaching(count, floor, positions, [=](size_t i) {
    const Floats errors = load<Floats>(partials.errors + i) * error_weight;
    return load<Floats>(partials.sums + i) +
           multiply_add(load<Floats>(partials.tails + i), splat(tail_weight), errors);
  });
}

size_t at_least(const float* values, size_t count, float floor, uint32_t* positions) {
  return positions_reaching(count, floor, positions,
                            [=](size_t i) { return load<Floats>(values + i); });
}

// The k-th largest of the maxima of kGroups disjoint groups.
template <size_t kGroups>
float floor_by_groups(const float* values, size_t count, size_t k) {
  constexpr size_t kVectors = kGroups / kLanes;
  Floats maxima[kVectors];
  std::memcpy(maxima, values, sizeof maxima);
  for (size_t i = kGroups; i + kGroups <= count; i += kGroups)
    for (size_t v = 0; v < kVectors; ++v)
      maxima[v] = larger(maxima[v], load<Floats>(values + i + v * kLanes));
  float each[kGroups];
  std::memcpy(each, maxima, sizeof each);
  Ints reached_by[kVectors] = {};
  for (float other : each)
    for (size_t v = 0; v < kVectors; ++v) reached_by[v] -= other >= maxima[v];
  const Floats none = splat(-__builtin_inff());
  Floats floors = none;
  for (size_t v = 0; v < kVectors; ++v)
    floors = larger(floors, select(reached_by[v] >= int32_t(k), maxima[v], none));
  float floor = floors[0];
  for (size_t lane = 1; lane < kLanes; ++lane) floor = floors[lane] > floor ? floors[lane] : floor;
  return floor;
}

float floor_of_best(const float* values, size_t count, size_t k) {
  return (k <= 16 ? floor_by_groups<32> : floor_by_groups<64>)(values, count, k);
}

void cosines(const float* sums, const float* squares, size_t count, float scale, float* out) {
  for (size_t i = 0; i < count; ++i) {
    const float cosine = sums[i] * scale / __builtin_sqrtf(squares[i]);
    out[i] = squares[i] == 0 ? 0 : cosine;
  }
}

}  // namespace
}  // namespace adawidth
