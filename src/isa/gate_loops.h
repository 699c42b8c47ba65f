// Loops over the partial sums of a shortlist, without branches on the data.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

// Calls take(mask, i, found) for each vector of values, with the lanes that reach the floor set.
// `take` returns how many those are.
template <class ValuesAt, class Take>
inline size_t each_reaching(size_t count, float floor, ValuesAt values, Take take) {
  size_t found = 0, i = 0;
  for (; i + kLanes <= count; i += kLanes) found += take(values(i) >= floor, i, found);
  return found + take((values(i) >= floor) & (lane_numbers() < int32_t(count - i)), i, found);
}

inline auto bounds_of(Partials partials, Gate gate) {
  return [=](size_t i) {
    const Floats errors = load<Floats>(partials.errors + i) * gate.error_weight;
    return load<Floats>(partials.sums + i) +
           multiply_add(load<Floats>(partials.tails + i), splat(gate.tail_weight), errors);
  };
}

inline auto positions_to(uint32_t* positions) {
  return [=](Ints mask, uint32_t i, size_t found) {
    return pack(mask, Words(lane_numbers()) + i, positions + found);
  };
}

size_t reaching(Partials partials, size_t count, Gate gate, uint32_t* positions) {
  const auto bounds = bounds_of(partials, gate);
  return each_reaching(count, gate.floor, bounds, positions_to(positions));
}

size_t keep_reaching(Partials partials, size_t count, Gate gate, uint32_t* rows) {
  const auto bounds = bounds_of(partials, gate);
  // Row bands rebuild the errors from the squares, so only one of the two has to move.
  float* const carried = partials.squares ? partials.squares : partials.errors;
  return each_reaching(count, gate.floor, bounds, [=](Ints mask, size_t i, size_t found) {
    const auto move = [&](auto* values) {
      return pack(mask, load<Words>(values + i), values + found);
    };
    move(partials.sums);
    move(partials.tails);
    move(carried);
    return move(rows);
  });
}

void gate_values(Partials partials, size_t count, Gate gate, float* out) {
  const auto bounds = bounds_of(partials, gate);
  for (size_t i = 0; i < count; i += kLanes) store(out + i, bounds(i));
}

size_t at_least(const float* values, size_t count, float floor, uint32_t* positions) {
  const auto values_at = [=](size_t i) { return load<Floats>(values + i); };
  return each_reaching(count, floor, values_at, positions_to(positions));
}

size_t set_bits(const uint64_t* words, size_t count, uint32_t* places) {
  constexpr size_t kAtOnce = 512;
  size_t found = 0;
  for (size_t first = 0; first < 2 * count; first += kAtOnce) {
    // Most runs of 32 bits are zero, and most others have one bit or two.
    const char* const runs = reinterpret_cast<const char*>(words) + 4 * first;
    const size_t size = 2 * count - first < kAtOnce ? 2 * count - first : kAtOnce;
    uint32_t busy[kAtOnce + kLanes];
    size_t busy_count = 0;
    for (uint32_t i = 0; i < size; i += kLanes) {
      const Ints is_busy = (load<Ints>(runs + 4 * i) != 0) & (lane_numbers() < int32_t(size - i));
      busy_count += positions_to(busy)(is_busy, i, busy_count);
    }
    for (size_t i = 0; i < busy_count; ++i) {
      uint32_t bits = load<uint32_t>(runs + 4 * busy[i]);
      do {
#pragma GCC unroll 3
        for (size_t turn = 0; turn < 3; ++turn) {
          places[found] = 32 * (first + busy[i]) + __builtin_ctz(bits | 1u << 31);
          found += bits != 0;
          bits &= bits - 1;
        }
      } while (bits);
    }
  }
  return found;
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
  return largest_lane(floors);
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
