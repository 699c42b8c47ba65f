// Binds the id index. Lookups hold the GIL, since they read Python's strings in place.
#include "ids.h"

#include <pybind11/stl.h>

#include <algorithm>

#include "lists.h"
#include "parallel.h"

namespace adawidth::binding {
namespace {

using Runs = std::pair<py::array, py::array>;
using Tables = std::vector<std::tuple<size_t, size_t, py::array>>;

// Clears `readable` unless `item` is a string, None or -1.
Key read_rare(PyObject* item, bool& readable) {
  if (item && PyUnicode_Check(item)) {
    Py_ssize_t length;
    const char* text = PyUnicode_AsUTF8AndSize(item, &length);
    if (!text) PyErr_Clear();  // a lone surrogate, which no stored id has
    return {text, text ? size_t(length) : kUnknownKey};
  }
  int overflow = 0;
  if (item && item != Py_None)
    readable &=
        PyLong_CheckExact(item) && PyLong_AsLongAndOverflow(item, &overflow) == -1 && !overflow;
  return {nullptr, kPaddingKey};
}

inline Key read_object(PyObject* item, bool& readable) {
  if (!item || !PyUnicode_CheckExact(item) || !PyUnicode_IS_COMPACT_ASCII(item))
    return read_rare(item, readable);
  return {static_cast<const char*>(PyUnicode_DATA(item)), size_t(PyUnicode_GET_LENGTH(item))};
}

// Reads NumPy's fixed-width strings, which are UTF-32 padded with zeros, a group at a time.
class FixedStrings {
 public:
  explicit FixedStrings(const Items& items)
      : items_(items), ascii_(std::min(items.size, kRing) * items.code_points) {}

  Key read(size_t i) {
    if (i % kGroup == 0) narrow(i, std::min(i + kGroup, items_.size));
    const Key key = keys_[i % kGroup];
    return key.text ? key : decode(items_.at(i), key.value);
  }

 private:
  static constexpr size_t kGroup = IdIndex::kWindow, kRing = 2 * kGroup;

  void narrow(size_t first, size_t stop) {
    const size_t width = items_.code_points;
    for (size_t i = first; i < stop; ++i) {
      const char* __restrict item = items_.at(i);
      char* __restrict text = &ascii_[i % kRing * width];
      size_t length = width;
      while (length && !load<uint32_t>(item + 4 * (length - 1))) --length;
      uint32_t all_bits = 0;
      for (size_t j = 0; j < width; ++j) {
        const uint32_t code = load<uint32_t>(item + 4 * j);
        text[j] = char(code);
        all_bits |= code;
      }
      keys_[i % kGroup] = {all_bits < 0x80 ? text : nullptr, length};
    }
  }

  Key decode(const char* item, size_t length) {
    int little_endian = -1;
    PyObject* decoded = PyUnicode_DecodeUTF32(item, 4 * length, nullptr, &little_endian);
    if (!decoded) {
      PyErr_Clear();
      return {nullptr, kUnknownKey};
    }
    decoded_.push_back(py::reinterpret_steal<py::object>(decoded));
    bool readable = true;
    return read_rare(decoded, readable);
  }

  Items items_;
  Key keys_[kGroup];
  std::vector<char> ascii_;
  std::vector<py::object> decoded_;
};

PyObject* new_string(const Key& key) {
  if (!key.text) return Py_NewRef(Py_None);
  if (PyObject* string = PyUnicode_DecodeUTF8(key.text, key.value, nullptr)) return string;
  PyErr_Clear();
  throw py::value_error("a stored id is not UTF-8; store.verify() names the damaged file");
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
    for (const auto& [start, stop, lines] : tables) {
      const char* bytes = hold(lines, table_bytes(start, stop));
      index_.tables.push_back({start, stop, reinterpret_cast<const IdLine*>(bytes)});
    }
  }

  py::tuple find_integers(const py::array& ids) const {
    const Matrix matrix = integers(ids, "ids");
    Dense<int64_t> rows = per_row<int64_t>(matrix, matrix.columns);
    int64_t* out = rows.mutable_data();
    ptrdiff_t unknown = -1;
    {
      py::gil_scoped_release unlocked;
      parallel_for(matrix.rows, 1, 1 + 10.0 * matrix.columns, [&](size_t begin, size_t end) {
        for (size_t i = begin; i < end; ++i)
          find_list(matrix.columns, out, i * matrix.columns, unknown, [&](size_t j) {
            return Key{nullptr,
                       load<uint64_t>(matrix.row(i) + ptrdiff_t(j) * matrix.column_stride)};
          });
      });
    }
    return py::make_tuple(rows, unknown);
  }

  // None if `ids` is not in a form that can be read in place.
  py::object find_strings(py::handle ids) const {
    const auto lists = Lists::of(ids);
    if (!lists) return py::none();
    ptrdiff_t unknown = -1;
    const auto rows = lists->to_array<int64_t>([&](const Items& items, size_t first, int64_t* out) {
      return find_items(items, out, first, unknown);
    });
    if (!rows) return py::none();
    return py::make_tuple(*rows, unknown);
  }

  py::array ids_at(const Dense<int64_t>& rows) const {
    const std::vector<py::ssize_t> shape(rows.shape(), rows.shape() + rows.ndim());
    py::array ids(index_.strings ? py::dtype::of<PyObject*>() : py::dtype::of<int64_t>(), shape);
    const size_t count = rows.size();
    void* out = ids.mutable_data();
    Key keys[IdIndex::kWindow];
    for (size_t first = 0; first < count; first += IdIndex::kWindow) {
      const size_t size = std::min(IdIndex::kWindow, count - first);
      index_.keys_at(rows.data() + first, size, keys);
      for (size_t i = 0; i < size; ++i) {
        if (index_.strings)
          Py_XSETREF(static_cast<PyObject**>(out)[first + i], new_string(keys[i]));
        else
          static_cast<uint64_t*>(out)[first + i] = keys[i].value;
      }
    }
    return ids;
  }

  std::optional<std::pair<size_t, size_t>> fill(size_t start, size_t stop, py::array& table) const {
    const size_t size = table_bytes(start, stop);
    char* bytes = writable_bytes_of(table, size, "table");
    py::gil_scoped_release unlocked;
    IdLine* lines = reinterpret_cast<IdLine*>(bytes);
    parallel_for(stop - start, 1, 20, [&](size_t begin, size_t end) {
      std::fill(lines + begin, lines + end, IdLine{});
    });
    std::optional<std::pair<size_t, size_t>> twins;
    parallel_for(stop - start, 1, 20, [&](size_t begin, size_t end) {
      if (!twins) twins = index_.fill({start, stop, lines}, start + begin, start + end, lines);
    });
    return twins;
  }

 private:
  size_t table_bytes(size_t start, size_t stop) const {
    if (start < index_.numbered || start >= stop || stop > index_.size)
      throw py::value_error("an id table's rows are out of range");
    return (stop - start) * sizeof(IdLine);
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
  void find_list(size_t count, int64_t* out, size_t offset, ptrdiff_t& unknown, Read read) const {
    const size_t place = index_.find(count, read, out + offset);
    if (place < count && unknown < 0) unknown = offset + place;
  }

  bool find_items(const Items items, int64_t* out, size_t offset, ptrdiff_t& unknown) const {
    bool readable = true;
    if (items.code_points) {
      FixedStrings strings(items);
      find_list(items.size, out, offset, unknown, [&](size_t j) { return strings.read(j); });
    } else {
      constexpr size_t kAhead = 24;
      const auto fetch = [&](size_t j) {
        if (j >= items.size) return;
        const auto address = load<uintptr_t>(items.at(j));
        __builtin_prefetch(reinterpret_cast<void*>(address + offsetof(PyObject, ob_type)));
        __builtin_prefetch(reinterpret_cast<void*>(address + sizeof(PyASCIIObject) + 8));
      };
      for (size_t j = 0; j < kAhead; ++j) fetch(j);
      find_list(items.size, out, offset, unknown, [&](size_t j) {
        fetch(j + kAhead);
        return read_object(items.object(j), readable);
      });
    }
    return readable;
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
