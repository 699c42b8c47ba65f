// Views of the caller's arrays.
#pragma once

#include <string>

#include "bits.h"

namespace adawidth {

constexpr size_t kMaxWidth = 16384;
constexpr size_t kMaxRows = (size_t{1} << 31) - 1;

// Times the longest fp16 row, this still fits fp32.
constexpr double kMaxNorm = 1e30;

// Floats (fp16, fp32 or fp64) or int64 ids, with any strides.
struct Matrix {
  const char* data = nullptr;
  size_t rows = 0, columns = 0;
  size_t item_size = 4;
  ptrdiff_t row_stride = 0, column_stride = 4;
  bool flat = false;      // the caller passed one row as a 1-D array
  const char* name = "";  // for errors, which also count rows from `first_row`
  size_t first_row = 0;

  const char* row(size_t i) const { return data + ptrdiff_t(i) * row_stride; }

  Matrix only(size_t i) const {
    Matrix part = *this;
    part.data = row(i);
    part.rows = 1;
    part.first_row += i;
    return part;
  }

  // Whether the kernels can read a row where it lies.
  bool dense() const { return item_size <= 4 && column_stride == ptrdiff_t(item_size); }

  // Coordinates [0, stop) of row i, as fp32.
  void read(size_t i, size_t stop, float* out) const;

  // Reads all of row i and returns its norm. Throws std::invalid_argument beyond `limit`.
  double read_checked(size_t i, float* out, double limit = kMaxNorm) const;

  [[noreturn]] void refuse_value(size_t i, size_t j, float value) const;

  // "name[i]" and "name[i, j]".
  std::string place(size_t i) const;
  std::string place(size_t i, size_t j) const;
};

std::string show(double value);

}  // namespace adawidth
