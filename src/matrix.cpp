#include "matrix.h"

#include <cmath>
#include <cstdio>
#include <stdexcept>

#include "kernels.h"

namespace adawidth {

void Matrix::read(size_t i, size_t stop, float* out) const {
  const char* from = row(i);
  if (dense() && item_size == 2) return kernels().widen(from, stop, out);
  const auto at = [&](size_t j) { return from + ptrdiff_t(j) * column_stride; };
  if (dense()) {
    std::memcpy(out, from, stop * sizeof(float));
  } else if (item_size == 8) {
    for (size_t j = 0; j < stop; ++j) out[j] = float(load<double>(at(j)));
  } else if (item_size == 4) {
    for (size_t j = 0; j < stop; ++j) out[j] = load<float>(at(j));
  } else {
    char halves[2 * kMaxWidth];
    for (size_t j = 0; j < stop; ++j) std::memcpy(halves + 2 * j, at(j), 2);
    kernels().widen(halves, stop, out);
  }
}

double Matrix::read_checked(size_t i, float* out, double limit) const {
  read(i, columns, out);
  const double norm = std::sqrt(kernels().sum_squares(out, columns));
  if (norm <= limit) return norm;
  for (size_t j = 0; j < columns; ++j)
    if (!std::isfinite(out[j])) refuse_value(i, j, out[j]);
  throw std::invalid_argument(place(i) + " has norm " + show(norm) + ", above the limit of " +
                              show(limit) + "; scale it down");
}

void Matrix::refuse_value(size_t i, size_t j, float value) const {
  throw std::invalid_argument(place(i, j) + " is " + show(value) +
                              " as float32; drop the vector or make its values finite");
}

std::string Matrix::place(size_t i) const {
  return flat ? name : name + ("[" + std::to_string(first_row + i) + "]");
}

std::string Matrix::place(size_t i, size_t j) const {
  return name + ("[" + (flat ? "" : std::to_string(first_row + i) + ", ")) + std::to_string(j) +
         "]";
}

std::string show(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%g", value);
  return std::isnan(value) ? "nan" : text;
}

}  // namespace adawidth
