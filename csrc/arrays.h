// NumPy arrays as the core's views, checked so that no call can read out of bounds.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "matrix.h"

namespace adawidth::binding {

namespace py = pybind11;

template <class T>
using Dense = py::array_t<T, py::array::c_style>;

inline Matrix view(const py::array& array, const char* name) {
  const py::ssize_t axes = array.ndim();
  if (axes != 1 && axes != 2) throw py::value_error(std::string(name) + " must be 1-D or 2-D");
  Matrix matrix;
  matrix.data = static_cast<const char*>(array.data());
  matrix.flat = axes == 1;
  matrix.rows = matrix.flat ? 1 : array.shape(0);
  matrix.columns = array.shape(axes - 1);
  matrix.item_size = array.itemsize();
  matrix.row_stride = matrix.flat ? 0 : array.strides(0);
  matrix.column_stride = array.strides(axes - 1);
  matrix.name = name;
  return matrix;
}

inline Matrix floats(const py::array& array, const char* name) {
  const Matrix matrix = view(array, name);
  if (array.dtype().kind() != 'f' || matrix.item_size > 8)
    throw py::type_error(std::string(name) + " must be float16, float32 or float64");
  if (matrix.columns < 1 || matrix.columns > kMaxWidth)
    throw py::value_error(std::string(name) + " has " + std::to_string(matrix.columns) +
                          " dimensions; pass vectors of 1 to 16384");
  return matrix;
}

inline Matrix integers(const py::array& array, const char* name) {
  if (array.dtype().kind() != 'i' || array.itemsize() != 8)
    throw py::type_error(std::string(name) + " must be int64");
  return view(array, name);
}

// The bytes of a C-contiguous array of exactly this size.
inline const char* bytes_of(const py::array& array, size_t size, const char* name) {
  if (!(array.flags() & py::array::c_style) || size_t(array.nbytes()) != size)
    throw py::value_error(std::string(name) + " must be contiguous and " + std::to_string(size) +
                          " bytes long, not " + std::to_string(array.nbytes()));
  return static_cast<const char*>(array.data());
}

inline char* writable_bytes_of(py::array& array, size_t size, const char* name) {
  bytes_of(array, size, name);
  return static_cast<char*>(array.mutable_data());
}

template <class T>
std::vector<T> copy_of(const Dense<T>& array) {
  return {array.data(), array.data() + array.size()};
}

// `columns` values for each row of `like`, which may be 1-D.
template <class T>
Dense<T> per_row(const Matrix& like, size_t columns) {
  return like.flat ? Dense<T>(columns) : Dense<T>({like.rows, columns});
}

void bind_documents(py::module_& module);
void bind_encoding(py::module_& module);
void bind_ids(py::module_& module);
void bind_lists(py::module_& module);
void bind_plans(py::module_& module);
void bind_ranking(py::module_& module);

}  // namespace adawidth::binding
