#include "documents.h"

#include "parallel.h"

namespace adawidth::binding {

Metric metric_named(const std::string& name) {
  if (name == "ip") return Metric::kInnerProduct;
  if (name == "cosine") return Metric::kCosine;
  if (name == "l2") return Metric::kL2;
  throw py::value_error("the metric is unknown");
}

Documents::Documents(const py::array& docs, const std::string& metric, bool mapped)
    : matrix_(floats(docs, "docs")),
      corpus_(Corpus::of(matrix_, metric_named(metric))),
      owners_{docs} {
  corpus_.mapped = mapped;
  check_size();
}

Documents::Documents(const py::object& rotation, const std::string& metric, const RowFormat& format,
                     const py::object& sketch, const std::vector<ColumnParts>& columns,
                     const std::optional<py::array>& removed)
    : owners_{rotation, sketch} {
  corpus_.rotation = &rotation.cast<const Rotation&>();
  corpus_.sketch = sketch.cast<const Sketch*>();
  corpus_.metric = metric_named(metric);
  corpus_.format = format;
  const size_t planes = corpus_.sketch ? corpus_.sketch->planes() : 0;
  if (format.width > corpus_.rotation->dim() || columns.size() != 3 + planes ||
      (planes && corpus_.sketch->width() != format.width))
    throw py::value_error("the rotation, the rows and the sketch do not fit together");
  corpus_.size = py::len(std::get<0>(columns[1])) + py::len(std::get<1>(columns[1]));
  check_size();
  if (format.head) corpus_.heads = column(columns[0], format.head_bytes(), "heads");
  corpus_.bodies = column(columns[1], format.body_bytes(), "rows");
  corpus_.norms = column(columns[2], sizeof(float), "norms");
  for (size_t p = 0; p < planes; ++p) {
    corpus_.planes.push_back(column(columns[3 + p], corpus_.sketch->shape(p).bytes, "a plane"));
  }
  if (removed) {
    const char* bits = hold(*removed, (corpus_.size + 7) / 8, "removed");
    corpus_.removed = reinterpret_cast<const uint8_t*>(bits);
  }
}

void Documents::check_size() const {
  if (corpus_.size > kMaxRows)
    throw py::value_error("docs has " + std::to_string(corpus_.size) +
                          " rows, above the limit of 2147483647; shard it");
}

const char* Documents::hold(const py::array& array, size_t size, const char* name) {
  owners_.push_back(array);
  return bytes_of(array, size, name);
}

Column Documents::column(const ColumnParts& parts, size_t stride, const char* name) {
  const auto& [first, second, file] = parts;
  const size_t saved_rows = std::min(py::len(first), corpus_.size);
  const char* saved = hold(first, saved_rows * stride, name);
  const char* added = hold(second, (corpus_.size - saved_rows) * stride, name);
  if (saved_rows == 0) return {added, nullptr, SIZE_MAX, ptrdiff_t(stride)};
  Column column{saved, saved_rows < corpus_.size ? added : nullptr, saved_rows, ptrdiff_t(stride)};
  if (file) {
    column.file = RowFile{std::get<0>(*file), std::get<1>(*file), stride};
    owners_.push_back(std::get<2>(*file));
  }
  return column;
}

namespace {

void read_rows(const OpenFile& opened, const Dense<uint32_t>& rows, py::array& out) {
  const size_t count = rows.size();
  if (count == 0) return;
  const RowFile file{std::get<0>(opened), std::get<1>(opened), out.nbytes() / count};
  char* bytes = writable_bytes_of(out, count * file.stride, "out");
  const uint32_t* numbers = rows.data();
  py::gil_scoped_release unlocked;
  parallel_for(count, 1, 1000, [&](size_t begin, size_t end) {
    file.read(numbers + begin, end - begin, bytes + begin * file.stride);
  });
}

}  // namespace

void bind_documents(py::module_& module) {
  py::class_<Documents>(module, "Documents")
      .def(py::init<const py::array&, const std::string&, bool>())
      .def(py::init<const py::object&, const std::string&, const RowFormat&, const py::object&,
                    const std::vector<ColumnParts>&, const std::optional<py::array>&>());
  module.def("read_rows", read_rows);
}

}  // namespace adawidth::binding
