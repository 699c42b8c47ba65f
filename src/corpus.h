// The documents of one call: a plain matrix, or a snapshot of a store. Nothing here owns the rows.
#pragma once

#include "matrix.h"
#include "rotation.h"

namespace adawidth {

// One value per row, in two runs: a store's mapped rows, then those added since.
struct Column {
  const char* saved = nullptr;
  const char* added = nullptr;
  size_t saved_rows = SIZE_MAX;
  ptrdiff_t stride = 0;

  const char* at(size_t row) const {
    return row < saved_rows ? saved + ptrdiff_t(row) * stride
                            : added + ptrdiff_t(row - saved_rows) * stride;
  }
};

struct Corpus {
  size_t size = 0, width = 0;
  bool cosine = false;
  Column rows;

  // A plain matrix: its values are unchecked, and under cosine not of unit length.
  const Matrix* plain = nullptr;

  // A store: rotated fp16 rows.
  const Rotation* rotation = nullptr;
  Column norms;
  size_t bands = 0;  // 0 without a sketch
  Column sketch_head, sketch_rest;
  const float* scales = nullptr;     // padded by kBandBytes values
  const uint8_t* removed = nullptr;  // a bit per row, lowest first

  static Corpus of(const Matrix& docs, bool cosine) {
    Corpus corpus;
    corpus.size = docs.rows;
    corpus.width = docs.columns;
    corpus.cosine = cosine;
    corpus.rows.saved = docs.data;
    corpus.rows.stride = docs.row_stride;
    corpus.plain = &docs;
    return corpus;
  }

  size_t query_dim() const { return rotation ? rotation->dim() : width; }
  bool is_removed(size_t row) const { return removed && removed[row / 8] >> row % 8 & 1; }
};

}  // namespace adawidth
