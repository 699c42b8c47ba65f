#include "lists.h"

#include <pybind11/stl.h>

namespace adawidth::binding {
namespace {

// Along the last axis, for an array of so many `axes`.
std::optional<Items> items_of(py::handle value, py::ssize_t axes = 1) {
  if (!value) return std::nullopt;
  if (PyList_Check(value.ptr()) || PyTuple_Check(value.ptr())) {
    if (axes != 1) return std::nullopt;
    return Items{reinterpret_cast<const char*>(PySequence_Fast_ITEMS(value.ptr())),
                 size_t(PySequence_Fast_GET_SIZE(value.ptr()))};
  }
  if (!py::isinstance<py::array>(value)) return std::nullopt;
  const auto array = py::reinterpret_borrow<py::array>(value);
  const py::dtype dtype = array.dtype();
  const bool fixed = dtype.kind() == 'U' && dtype.byteorder() == '=' && dtype.itemsize() > 0;
  if (array.ndim() != axes || !(fixed || dtype.kind() == 'O')) return std::nullopt;
  return Items{static_cast<const char*>(array.data()), size_t(array.shape(axes - 1)),
               array.strides(axes - 1), fixed ? size_t(dtype.itemsize()) / 4 : 0};
}

bool read_number(PyObject* item, int64_t& out) {
  if (!item || !PyLong_CheckExact(item)) return false;
  int overflow = 0;
  out = PyLong_AsLongLongAndOverflow(item, &overflow);
  return !overflow;
}

bool read_number(PyObject* item, double& out) {
  if (!item || !PyFloat_CheckExact(item)) return false;
  out = PyFloat_AS_DOUBLE(item);
  return true;
}

// NumPy takes longer to convert a list than the kernels take to rank it. Whatever is not plain
// Python numbers of this one type is left to NumPy, and so are its errors.
template <class T, bool kRagged>
std::optional<Dense<T>> numbers(py::handle value) {
  const auto lists = Lists::of(value);
  if (!lists) return std::nullopt;
  for (const Items& row : lists->rows)
    if (row.code_points || (!kRagged && row.size != lists->rows[0].size)) return std::nullopt;
  return lists->to_array<T>([](const Items& items, size_t first, T* out) {
    for (size_t j = 0; j < items.size; ++j)
      if (!read_number(items.object(j), out[first + j])) return false;
    return true;
  });
}

}  // namespace

std::optional<Lists> Lists::of(py::handle value) {
  Lists lists;
  if (const auto first = items_of(value, 2)) {
    const auto array = py::reinterpret_borrow<py::array>(value);
    lists.rows.assign(array.shape(0), *first);
    for (size_t i = 0; i < lists.rows.size(); ++i)
      lists.rows[i].data += ptrdiff_t(i) * array.strides(0);
    return lists;
  }
  const auto outer = items_of(value);
  if (!outer) return std::nullopt;
  lists.flat = outer->code_points || !outer->size || !items_of(outer->object(0));
  if (lists.flat) lists.rows.push_back(*outer);
  for (size_t i = 0; !lists.flat && i < outer->size; ++i) {
    const auto inner = items_of(outer->object(i));
    if (!inner) return std::nullopt;
    lists.rows.push_back(*inner);
  }
  return lists;
}

void bind_lists(py::module_& module) {
  module.def("padded_integers", numbers<int64_t, true>);
  module.def("even_floats", numbers<double, false>);
}

}  // namespace adawidth::binding
