// A vector that starts on a cache line, so that no SIMD load straddles two.
#pragma once

#include <new>
#include <vector>

#include "bits.h"

namespace adawidth {

template <class T>
struct LineAllocator {
  using value_type = T;
  LineAllocator() = default;
  template <class Other>
  LineAllocator(const LineAllocator<Other>&) {}
  T* allocate(size_t count) {
    return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t(kLine)));
  }
  void deallocate(T* data, size_t) { ::operator delete(data, std::align_val_t(kLine)); }
  bool operator==(const LineAllocator&) const { return true; }
  bool operator!=(const LineAllocator&) const { return false; }
};

template <class T>
using Aligned = std::vector<T, LineAllocator<T>>;

// Scratch space only ever grows.
template <class Vector>
void make_room(Vector& scratch, size_t size) {
  if (scratch.size() < size) scratch.resize(size);
}

}  // namespace adawidth
