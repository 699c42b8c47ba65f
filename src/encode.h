// Turns a user's vectors into what a store holds.
#pragma once

#include "matrix.h"
#include "rotation.h"

namespace adawidth {

// out: rows x width fp32, the first `width` rotated coordinates.
void rotate_rows(const Rotation& rotation, const Matrix& vectors, size_t width, size_t threads,
                 float* out);

// halves: rows x width fp16, made unit length if `normalise`. norms: theirs, rounded up.
void encode_rows(const Rotation& rotation, const Matrix& docs, size_t width, bool normalise,
                 size_t threads, char* halves, float* norms);

// As many bands as cover the row, or as fit in about one byte a coordinate.
size_t sketch_bands(size_t width);

// Per-coordinate scales must lie in [kMinScale, 1].
constexpr float kMinScale = 0x1p-12f;
void check_scales(const float* scales, size_t width);

// head: each row's first band. rest: its other sketch_bands(width) - 1 bands.
void sketch_rows(const Matrix& halves, const float* scales, size_t threads, char* head, char* rest);

}  // namespace adawidth
