// Unaligned loads and conversions between number formats.
// Everything is `static`, so that code built with one instruction set's flags never serves another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace adawidth {

constexpr size_t kLine = 64;  // bytes in a cache line

template <class T>
static inline T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
static inline void store(void* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

template <class To, class From>
static inline To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  return load<To>(&value);
}

static constexpr size_t round_up(size_t value, size_t step) {
  return (value + step - 1) / step * step;
}

// The smallest bfloat16 that is at least `value`, which must not be negative.
static inline uint32_t bfloat_above(float value) {
  return (bit_cast<uint32_t>(value) + 0xffff) >> 16;
}

}  // namespace adawidth
