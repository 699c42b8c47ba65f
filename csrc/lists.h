// Python's lists, tuples and arrays of objects, read in place while the GIL is held.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "arrays.h"

namespace adawidth::binding {

// Items of a list, a tuple, or one axis of an array of objects or of fixed-width strings.
struct Items {
  const char* data;
  size_t size;
  ptrdiff_t stride = sizeof(PyObject*);
  size_t code_points = 0;  // in each fixed-width string; 0 for objects

  const char* at(size_t i) const { return data + ptrdiff_t(i) * stride; }
  PyObject* object(size_t i) const { return load<PyObject*>(at(i)); }
};

// One list of items, or a list of such lists, which may be ragged.
struct Lists {
  std::vector<Items> rows;
  bool flat = false;

  // Nothing if `value` has another form.
  static std::optional<Lists> of(py::handle value);

  // An array padded with -1, or nothing once read(items, place of the first, out) returns false.
  template <class T, class Read>
  std::optional<Dense<T>> to_array(Read read) const {
    size_t depth = 0;
    for (const Items& row : rows) depth = std::max(depth, row.size);
    auto array = flat ? Dense<T>(depth) : Dense<T>({rows.size(), depth});
    T* out = array.mutable_data();
    for (size_t i = 0; i < rows.size(); ++i) {
      if (!read(rows[i], i * depth, out)) return std::nullopt;
      std::fill(out + i * depth + rows[i].size, out + (i + 1) * depth, -1);
    }
    return array;
  }
};

}  // namespace adawidth::binding
