// Vector types of ADAWIDTH_LANES lanes. An instruction set's file defines that, includes this,
// writes its primitives, and includes loops.h.
//
// These files use no library templates: the linker could pick a copy built with their flags for a
// CPU that lacks the instructions.
#pragma once

#include "../kernels.h"

namespace adawidth {
namespace {

constexpr size_t kLanes = ADAWIDTH_LANES;

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef int16_t Shorts __attribute__((vector_size(2 * kLanes)));
typedef float Floats4 __attribute__((vector_size(16)));
typedef int32_t Ints4 __attribute__((vector_size(16)));
typedef uint32_t Words4 __attribute__((vector_size(16)));

inline Floats splat(float value) { return value - Floats{}; }

inline Ints lane_numbers() {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

inline Floats select(Ints mask, Floats yes, Floats no) {
  return Floats((mask & Ints(yes)) | (~mask & Ints(no)));
}

// Stores the set lanes side by side, for instruction sets with no way to pack a vector.
inline size_t pack_lane_by_lane(Ints mask, Words values, void* to) {
  size_t count = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    store(static_cast<uint32_t*>(to) + count, uint32_t{values[lane]});
    count -= mask[lane];
  }
  return count;
}

}  // namespace
}  // namespace adawidth
