// Binds the id index. Lookups hold the GIL, since they read Python's strings in place.
#include "ids.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "arrays.h"

namespace adawidth::binding {
namespace {

using Runs = std::pair<py::array, py::array>;
using Tables = std::vector<std::tuple<size_t, size_t, py::array>>;

constexpr size_t kKeysAtOnce = 512;

// Items of a list, a tuple, or one axis of an array of objects or of fixed-width strings.
struct Items {
  const char* data;
  size_t size;
  ptrdiff_t stride = sizeof(PyObject*);
  size_t code_points = 0;  // in each fixed-width string; 0 for objects

  const char* at(size_t i) const { return data + ptrdiff_t(i) * stride; }
  PyObject* object(size_t i) const { return load<PyObject*>(at(i)); }
};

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

// False unless `item` is a string, None or -1.
bool read_object(PyObject* item, Key& key) {
  if (item && PyUnicode_Check(item)) {
    if (PyUnicode_IS_COMPACT_ASCII(item)) {
      key = {static_cast<const char*>(PyUnicode_DATA(item)), size_t(PyUnicode_GET_LENGTH(item))};
      return true;
    }
    Py_ssize_t length;
    const char* text = PyUnicode_AsUTF8AndSize(item, &length);
    if (!text) PyErr_Clear();  // a lone surrogate, which no stored id has
    key = {text, text ? size_t(length) : kUnknownKey};
    return true;
  }
  key = {nullptr, kPaddingKey};
  if (!item || item == Py_None) return true;
  int overflow = 0;
  return PyLong_CheckExact(item) && PyLong_AsLongAndOverflow(item, &overflow) == -1 && !overflow;
}

// NumPy pads its UTF-32 with zeros. ASCII goes into `room`; the rest through Python's encoder.
Key read_fixed(const char* item, size_t code_points, char* room, std::vector<py::object>& held) {
  uint32_t all_bits = 0, length = 0;
  for (uint32_t j = 0; j < code_points; ++j) {
    const uint32_t code = load<uint32_t>(item + 4 * j);
    room[j] = char(code);
    all_bits |= code;
    length = std::max(length, code ? j + 1 : 0);
  }
  if (all_bits < 0x80) return {room, length};
  int little_endian = -1;
  PyObject* decoded = PyUnicode_DecodeUTF32(item, 4 * length, nullptr, &little_endian);
  Key key{nullptr, kUnknownKey};
  if (!decoded) return PyErr_Clear(), key;
  held.push_back(py::reinterpret_steal<py::object>(decoded));
  read_object(decoded, key);
  return key;
}

// An IdIndex together with the arrays that own its memory.
class Index {
 public:
  Index(bool strings, uint64_t seed, size_t numbered, const Runs& keys, const Runs& text,
        const std::optional<py::array>& removed, const Tables& tables) {
    index_.strings = strings;
    index_.seed = seed;
    index_.numbered = numbered;
    index_.keys = runs(keys);
    index_.text = runs(text);
    index_.size = numbered + (index_.keys.saved_size + index_.keys.added_size) / 8;
    if (numbered > kMaxRows || index_.size > kMaxRows || (strings && numbered))
      throw py::value_error("the count of ids is out of range");
    if (removed)
      index_.removed = reinterpret_cast<const uint8_t*>(hold(*removed, (index_.size + 7) / 8));
    for (const auto& [start, stop, buckets] : tables) {
      check_range(start, stop);
      const char* bytes = hold(buckets, 2 * (stop - start) * sizeof(Bucket));
      index_.tables.push_back({start, stop, reinterpret_cast<const Bucket*>(bytes)});
    }
  }

  py::tuple find_integers(const py::array& ids) const {
    const Matrix matrix = integers(ids, "ids");
    Dense<int64_t> rows = per_row<int64_t>(matrix, matrix.columns);
    int64_t* out = rows.mutable_data();
    ptrdiff_t unknown = -1;
    {
      py::gil_scoped_release unlocked;
      for (size_t i = 0; i < matrix.rows; ++i)
        find_list(matrix.columns, out, i * matrix.columns, unknown, [&](size_t j, Key& key) {
          key = {nullptr, load<uint64_t>(matrix.row(i) + ptrdiff_t(j) * matrix.column_stride)};
          return true;
        });
    }
    return py::make_tuple(rows, unknown);
  }

  // None if `ids` is not in a form that can be read in place.
  py::object find_strings(py::handle ids) const {
    std::vector<Items> lists;
    bool flat = false;
    if (const auto first = items_of(ids, 2)) {
      const auto array = py::reinterpret_borrow<py::array>(ids);
      lists.assign(array.shape(0), *first);
      for (size_t i = 0; i < lists.size(); ++i) lists[i].data += ptrdiff_t(i) * array.strides(0);
    } else if (const auto outer = items_of(ids)) {
      flat = outer->code_points || !outer->size || !items_of(outer->object(0));
      if (flat) lists.push_back(*outer);
      for (size_t i = 0; !flat && i < outer->size; ++i) {
        const auto inner = items_of(outer->object(i));
        if (!inner) return py::none();
        lists.push_back(*inner);
      }
    } else {
      return py::none();
    }
    size_t depth = 0;
    for (const Items& list : lists) depth = std::max(depth, list.size);
    auto rows = flat ? Dense<int64_t>(depth) : Dense<int64_t>({lists.size(), depth});
    int64_t* out = rows.mutable_data();
    ptrdiff_t unknown = -1;
    for (size_t i = 0; i < lists.size(); ++i) {
      if (!find_items(lists[i], out, i * depth, unknown)) return py::none();
      std::fill(out + i * depth + lists[i].size, out + (i + 1) * depth, -1);
    }
    return py::make_tuple(rows, unknown);
  }

  py::array ids_at(const Dense<int64_t>& rows) const {
    const std::vector<py::ssize_t> shape(rows.shape(), rows.shape() + rows.ndim());
    py::array ids(index_.strings ? py::dtype::of<PyObject*>() : py::dtype::of<int64_t>(), shape);
    const int64_t* wanted = rows.data();
    for (py::ssize_t i = 0, count = rows.size(); i < count; ++i) {
      if (wanted[i] >= int64_t(index_.size)) throw py::index_error("a row is out of range");
      const Key key = wanted[i] < 0 ? Key{nullptr, kPaddingKey} : index_.key_at(wanted[i]);
      if (!index_.strings) {
        static_cast<uint64_t*>(ids.mutable_data())[i] = key.value;
        continue;
      }
      PyObject* id =
          key.text ? PyUnicode_DecodeUTF8(key.text, key.value, nullptr) : Py_NewRef(Py_None);
      if (!id) {
        PyErr_Clear();
        throw py::value_error("a stored id is not UTF-8; store.verify() names the damaged file");
      }
      Py_XSETREF(static_cast<PyObject**>(ids.mutable_data())[i], id);
    }
    return ids;
  }

  std::optional<std::pair<size_t, size_t>> fill(size_t start, size_t stop, py::array& table) const {
    check_range(start, stop);
    const size_t size = 2 * (stop - start) * sizeof(Bucket);
    char* bytes = writable_bytes_of(table, size, "table");
    py::gil_scoped_release unlocked;
    std::fill_n(bytes, size, 0);
    return index_.fill(start, stop, reinterpret_cast<Bucket*>(bytes));
  }

 private:
  void check_range(size_t start, size_t stop) const {
    if (start < index_.numbered || start >= stop || stop > index_.size)
      throw py::value_error("an id table's rows are out of range");
  }

  const char* hold(const py::array& array, size_t size) {
    owners_.push_back(array);
    return bytes_of(array, size, "an id column");
  }

  ByteRuns runs(const Runs& arrays) {
    const size_t saved = arrays.first.nbytes(), added = arrays.second.nbytes();
    return {hold(arrays.first, saved), hold(arrays.second, added), saved, added};
  }

  // Writes out[offset:offset + count], and notes the first unknown id's place in `out`.
  template <class Read>
  bool find_list(size_t count, int64_t* out, size_t offset, ptrdiff_t& unknown, Read read) const {
    Key keys[kKeysAtOnce];
    for (size_t first = 0; first < count; first += kKeysAtOnce) {
      const size_t size = std::min(kKeysAtOnce, count - first);
      for (size_t j = 0; j < size; ++j)
        if (!read(first + j, keys[j])) return false;
      const size_t place = index_.find(keys, size, out + offset + first);
      if (place < size && unknown < 0) unknown = offset + first + place;
    }
    return true;
  }

  bool find_items(const Items& items, int64_t* out, size_t offset, ptrdiff_t& unknown) const {
    if (!items.code_points) {
      constexpr size_t kAhead = 16;
      return find_list(items.size, out, offset, unknown, [&](size_t j, Key& key) {
        const char* later = load<const char*>(items.at(std::min(j + kAhead, items.size - 1)));
        __builtin_prefetch(later);
        if (later) __builtin_prefetch(later + sizeof(PyASCIIObject) + 8);
        return read_object(items.object(j), key);
      });
    }
    std::vector<char> room(std::min(items.size, kKeysAtOnce) * items.code_points);
    std::vector<py::object> held;
    return find_list(items.size, out, offset, unknown, [&](size_t j, Key& key) {
      char* own = &room[j % kKeysAtOnce * items.code_points];
      key = read_fixed(items.at(j), items.code_points, own, held);
      return true;
    });
  }

  IdIndex index_;
  std::vector<py::object> owners_;
};

}  // namespace

void bind_ids(py::module_& module) {
  module.attr("MAX_ID_BYTES") = kMaxIdBytes;
  py::class_<Index>(module, "IdIndex")
      .def(py::init<bool, uint64_t, size_t, const Runs&, const Runs&,
                    const std::optional<py::array>&, const Tables&>())
      .def("find_integers", &Index::find_integers)
      .def("find_strings", &Index::find_strings)
      .def("ids_at", &Index::ids_at)
      .def("fill", &Index::fill);
}

}  // namespace adawidth::binding
