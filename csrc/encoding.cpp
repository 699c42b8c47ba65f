// Binds the rotation and the making of a store's columns.
#include "documents.h"
#include "encode.h"

namespace adawidth::binding {
namespace {

Matrix rotatable(const Rotation& rotation, const py::array& array, const char* name, size_t width) {
  const Matrix matrix = floats(array, name);
  if (matrix.columns != rotation.dim())
    throw py::value_error(std::string(name) + " has " + std::to_string(matrix.columns) +
                          " dimensions but the adapter has " + std::to_string(rotation.dim()) +
                          "; use vectors from the model that the adapter was made for");
  if (width < 1 || width > rotation.dim()) throw py::value_error("width is out of range");
  return matrix;
}

std::unique_ptr<Rotation> make_rotation(const Dense<float>& vectors) {
  if (vectors.ndim() != 2) throw py::value_error("reflection vectors must be 2-D");
  return std::make_unique<Rotation>(vectors.data(), vectors.shape(0), vectors.shape(1));
}

Dense<float> rotate(const Rotation& rotation, const py::array& vectors, size_t width,
                    const std::string& name, size_t threads) {
  const Matrix matrix = rotatable(rotation, vectors, name.c_str(), width);
  Dense<float> rotated = per_row<float>(matrix, width);
  float* out = rotated.mutable_data();
  {
    py::gil_scoped_release unlocked;
    rotate_rows(rotation, matrix, width, threads, out);
  }
  return rotated;
}

RowFormat make_format(size_t width, size_t head, size_t residuals) {
  if (width < 1 || width > kMaxWidth || head >= width || residuals > width)
    throw py::value_error("the rows' head and residuals do not fit their width");
  return {width, head, residuals};
}

using PlaneParts = std::tuple<size_t, size_t, size_t, Dense<float>, Dense<float>>;

std::unique_ptr<Sketch> make_sketch(const std::string& metric, const Dense<float>& mean,
                                    const std::vector<PlaneParts>& planes) {
  std::vector<Sketch::PlaneLayout> layouts;
  for (const auto& [bytes, bits, start, scales, weights] : planes)
    layouts.push_back({bytes, bits, start, copy_of(scales), copy_of(weights)});
  return std::make_unique<Sketch>(metric_named(metric), copy_of(mean), layouts);
}

size_t plane_capacity(size_t plane, size_t bytes, size_t bits, const std::string& metric) {
  return Sketch::shape_of(plane, bytes, std::max<size_t>(bits, 1), metric_named(metric)).capacity();
}

// What is left of some rows' values in a plane's window, once the plane has coded them.
Dense<float> left_after(size_t bytes, size_t bits, const Dense<float>& scales,
                        const py::array& window) {
  const Matrix rows = floats(window, "window");
  const size_t width = rows.columns;
  const Plane plane({bytes, bits, false, false}, 0, copy_of(scales), width);
  Dense<float> left({rows.rows, width});
  Aligned<float> values(width + kPlanePadding);
  char codes[kMaxPlaneBytes];
  for (size_t i = 0; i < rows.rows; ++i) {
    rows.read_checked(i, values.data());
    plane.encode(values.data(), codes);
    std::copy_n(values.data(), width, left.mutable_data() + i * width);
  }
  return left;
}

// `columns` get the heads, the bodies, the norms and the sketch's planes.
void encode(const Rotation* rotation, bool normalise, const RowFormat& format, const Sketch* sketch,
            const py::array& docs, size_t first_row, std::vector<py::array>& columns) {
  Matrix matrix =
      rotation ? rotatable(*rotation, docs, "docs", format.width) : floats(docs, "docs");
  matrix.first_row = first_row;
  const size_t planes = sketch ? sketch->planes() : 0, rows = matrix.rows;
  if (matrix.columns < format.width || columns.size() != 3 + planes ||
      (sketch && sketch->width() != format.width))
    throw py::value_error("the rows, their format and the sketch do not fit together");
  char* norms = writable_bytes_of(columns[2], rows * sizeof(float), "norms");
  EncodedRows out{writable_bytes_of(columns[0], rows * format.head_bytes(), "heads"),
                  writable_bytes_of(columns[1], rows * format.body_bytes(), "rows"),
                  reinterpret_cast<float*>(norms),
                  {}};
  for (size_t p = 0; p < planes; ++p)
    out.planes.push_back(
        writable_bytes_of(columns[3 + p], rows * sketch->shape(p).bytes, "a plane"));
  py::gil_scoped_release unlocked;
  encode_rows({rotation, normalise, format, sketch}, matrix, 0, out);
}

Dense<float> unpack(const RowFormat& format, const py::array& heads, const py::array& bodies) {
  const size_t rows = py::len(bodies);
  const char* head = bytes_of(heads, rows * format.head_bytes(), "heads");
  const char* body = bytes_of(bodies, rows * format.body_bytes(), "rows");
  Dense<float> values({rows, format.width});
  float* out = values.mutable_data();
  for (size_t i = 0; i < rows; ++i)
    format.unpack(head + i * format.head_bytes(), body + i * format.body_bytes(),
                  out + i * format.width);
  return values;
}

}  // namespace

void bind_encoding(py::module_& module) {
  module.attr("LEAST_SCALE") = kLeastScale;
  module.attr("UNIT_NORM_ABOVE") = kUnitNormAbove;
  module.attr("RESIDUAL_SHIFT") = kResidualShift;
  module.attr("RESIDUAL_SHARE") = kResidualShare;
  py::class_<Rotation>(module, "Rotation").def(py::init(&make_rotation)).def("rotate", rotate);
  py::class_<RowFormat>(module, "RowFormat").def(py::init(&make_format)).def("unpack", unpack);
  py::class_<Sketch>(module, "Sketch").def(py::init(&make_sketch));
  module.def("plane_capacity", plane_capacity);
  module.def("left_after", left_after);
  module.def("encode", encode);
}

}  // namespace adawidth::binding
