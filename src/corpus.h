// The documents of one call: a plain matrix, or a snapshot of a store. Nothing here owns the rows.
#pragma once

#include <optional>

#include "disk.h"
#include "matrix.h"
#include "rotation.h"
#include "row_format.h"
#include "sketch.h"

namespace adawidth {

// One value per row, in two runs: a store's saved rows, then those added since.
struct Column {
  const char* saved = nullptr;
  const char* added = nullptr;
  size_t saved_rows = SIZE_MAX;
  ptrdiff_t stride = 0;
  std::optional<RowFile> file = {};  // where scattered saved rows are read from, if not `saved`

  const char* at(size_t row) const {
    return row < saved_rows ? saved + ptrdiff_t(row) * stride
                            : added + ptrdiff_t(row - saved_rows) * stride;
  }
};

struct Corpus {
  size_t size = 0;
  Metric metric = Metric::kInnerProduct;
  RowFormat format;
  Column heads, bodies;

  // A plain matrix has bodies alone. Its values are unchecked, and under cosine not of unit length.
  const Matrix* plain = nullptr;
  bool mapped = false;  // from a file

  // A store.
  const Rotation* rotation = nullptr;
  Column norms;
  const Sketch* sketch = nullptr;
  std::vector<Column> planes;
  const uint8_t* removed = nullptr;  // a bit per row, lowest first

  static Corpus of(const Matrix& docs, Metric metric) {
    Corpus corpus;
    corpus.size = docs.rows;
    corpus.metric = metric;
    corpus.format.width = docs.columns;
    corpus.bodies.saved = docs.data;
    corpus.bodies.stride = docs.row_stride;
    corpus.plain = &docs;
    return corpus;
  }

  size_t width() const { return format.width; }
  size_t query_dim() const { return rotation ? rotation->dim() : width(); }
  bool is_removed(size_t row) const { return removed && removed[row / 8] >> row % 8 & 1; }
};

}  // namespace adawidth
