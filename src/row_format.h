// How a store holds a row: as fp16, in two arrays.
//
// The head is the first coordinates, kept apart so that a prefix reads a compact array. The body is
// the other coordinates, then a residual byte (kernels.h) for each of the first few of the row. The
// rotation gathers a row's energy there, where fp16 alone would be too coarse.
#pragma once

#include "kernels.h"

namespace adawidth {

constexpr float kLargestHalf = 65504;

// A unit row is no longer than this once it is stored.
constexpr float kUnitNormAbove = 1.0005f;

// A residual changes a value by at most this share of it.
constexpr float kResidualShare = 0x1p-11f;

struct RowFormat {
  size_t width = 0, head = 0, residuals = 0;  // counts of coordinates

  size_t head_bytes() const { return 2 * head; }
  size_t residual_offset() const { return 2 * (width - head); }
  size_t body_bytes() const { return residual_offset() + residuals; }

  // The values must be within fp16's range.
  void pack(const float* values, char* head_out, char* body_out) const;
  void unpack(const char* head_in, const char* body_in, float* values) const;
};

}  // namespace adawidth
