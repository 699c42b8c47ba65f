// Turns a user's vectors into what a store holds.
#pragma once

#include "matrix.h"
#include "rotation.h"
#include "row_format.h"
#include "sketch.h"

namespace adawidth {

// out: rows x width fp32, the first `width` rotated coordinates.
void rotate_rows(const Rotation& rotation, const Matrix& vectors, size_t width, size_t threads,
                 float* out);

struct Encoding {
  const Rotation* rotation;  // null for rows that are in the store's coordinates already
  bool normalise;
  RowFormat format;
  const Sketch* sketch;  // or null
};

// Where the rows go. Each array has an entry for each of them.
struct EncodedRows {
  char *heads, *bodies;
  float* norms;  // rounded up
  std::vector<char*> planes;
};

void encode_rows(const Encoding& encoding, const Matrix& docs, size_t threads,
                 const EncodedRows& out);

}  // namespace adawidth
