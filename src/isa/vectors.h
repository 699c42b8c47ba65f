// Vector types of ADAWIDTH_LANES lanes. An instruction set's file defines that and
// ADAWIDTH_REGISTERS, includes this, writes its primitives, and includes loops.h.
//
// These files use no library templates: the linker could pick a copy built with their flags for a
// CPU that lacks the instructions.
#pragma once

#include "../kernels.h"

namespace adawidth {
namespace {

constexpr size_t kLanes = ADAWIDTH_LANES, kRegisters = ADAWIDTH_REGISTERS;

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));
typedef int16_t Shorts __attribute__((vector_size(2 * kLanes)));
typedef float Floats4 __attribute__((vector_size(16)));
typedef int8_t Bytes __attribute__((vector_size(kLanes)));

inline Floats splat(float value) { return value - Floats{}; }

inline Ints lane_numbers() {
  static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Ints>(numbers);
}

inline Floats select(Ints mask, Floats yes, Floats no) {
  return Floats((mask & Ints(yes)) | (~mask & Ints(no)));
}

inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
inline Floats magnitude(Floats values) { return Floats(Ints(values) & 0x7fffffff); }

// Adding 1.5 * 2^23 leaves no bits for a fraction.
inline Floats nearest(Floats values) { return values + 0x1.8p23f - 0x1.8p23f; }

inline void store_bytes(int8_t* to, Ints values) {
  store(to, __builtin_convertvector(values, Bytes));
}

// Combines the lanes four at a time, in a tree.
template <class Combine>
inline float reduce_lanes(Floats values, Combine combine) {
  Floats4 parts[kLanes / 4];
  std::memcpy(parts, &values, sizeof parts);
  for (size_t count = kLanes / 8; count; count /= 2)
    for (size_t i = 0; i < count; ++i) parts[i] = combine(parts[i], parts[i + count]);
  return combine(combine(parts[0][0], parts[0][1]), combine(parts[0][2], parts[0][3]));
}

inline float sum_of_lanes(Floats values) {
  return reduce_lanes(values, [](auto a, auto b) { return a + b; });
}

inline float largest_lane(Floats values) {
  return reduce_lanes(values, [](auto a, auto b) { return a > b ? a : b; });
}

inline void prefetch(const char* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) __builtin_prefetch(from + at);
  asm volatile("");  // or GCC finds that a lambda which only prefetches does nothing, and drops it
}

}  // namespace
}  // namespace adawidth
