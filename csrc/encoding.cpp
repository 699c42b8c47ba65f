// Binds the rotation and the making of a store's columns.
#include "arrays.h"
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

void encode(const Rotation& rotation, const py::array& docs, size_t width, bool normalise,
            py::array& rows, py::array& norms, size_t first_row, size_t threads) {
  Matrix matrix = rotatable(rotation, docs, "docs", width);
  matrix.first_row = first_row;
  char* halves = writable_bytes_of(rows, matrix.rows * width * 2, "rows");
  char* lengths = writable_bytes_of(norms, matrix.rows * sizeof(float), "norms");
  py::gil_scoped_release unlocked;
  encode_rows(rotation, matrix, width, normalise, threads, halves,
              reinterpret_cast<float*>(lengths));
}

void sketch(const py::array& rows, const Dense<float>& scales, py::array& head, py::array& rest,
            size_t threads) {
  const Matrix halves = floats(rows, "rows");
  const size_t bands = sketch_bands(halves.columns);
  if (bands == 0) throw py::value_error("rows this narrow have no sketch");
  bytes_of(scales, halves.columns * sizeof(float), "scales");
  char* first = writable_bytes_of(head, halves.rows * kBandBytes, "head");
  char* others = writable_bytes_of(rest, halves.rows * (bands - 1) * kBandBytes, "rest");
  py::gil_scoped_release unlocked;
  sketch_rows(halves, scales.data(), threads, first, others);
}

}  // namespace

void bind_encoding(py::module_& module) {
  module.attr("BAND_CODES") = kBandCodes;
  module.attr("BAND_BYTES") = kBandBytes;
  module.attr("MIN_SCALE") = kMinScale;
  py::class_<Rotation>(module, "Rotation")
      .def(py::init(&make_rotation))
      .def("rotate", rotate)
      .def("encode", encode);
  module.def("sketch_bands", sketch_bands);
  module.def("sketch", sketch);
}

}  // namespace adawidth::binding
