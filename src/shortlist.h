// The candidates still in the running, their partial sums, and the reads that extend them.
#pragma once

#include "query.h"
#include "trace.h"

namespace adawidth {

class Shortlist {
 public:
  // Empties the list and makes room for `capacity` rows.
  void start(const Corpus& corpus, size_t capacity, Trace* trace);

  // Takes the ids in row i of `candidates`, without the padding. An id that the corpus lacks is
  // skipped or thrown as std::out_of_range. `columns`, if given, receives where each came from.
  void take(const Matrix& candidates, size_t i, bool skip_missing, uint32_t* columns = nullptr);
  void take_range(size_t begin, size_t end);
  void take_rows(const uint32_t* rows, size_t count);
  // Takes the rows at `positions`, whose first sketch band has been added already.
  void take_scored(const uint32_t* rows, Partials partials, const uint32_t* positions,
                   size_t count);
  bool has_first_band() const { return has_first_band_; }
  void push(uint32_t row) { rows_[size_++] = row; }
  void zero_sums();

  size_t size() const { return size_; }
  const uint32_t* rows() const { return rows_.data(); }
  Partials partials() {
    return {sums_.data(), errors_.data(), tails_.data(), has_squares_ ? squares_.data() : nullptr};
  }
  uint32_t* positions() { return positions_.data(); }

  const char* const* locate_sketch_band(size_t band);
  void add_sketch_bands(Query& query, size_t first, size_t stop);
  void add_row_band(const Query& query, size_t start, size_t stop, bool with_squares);

  // After row bands with squares: sets errors to the rows' norms, and tails to what is left.
  void bound_tails(float rounding);

  // The scores of the first `width` coordinates: the sums, or if `divide` their cosines.
  // Throws std::invalid_argument where a plain matrix gives one that is not finite.
  const float* scores(const Query& query, size_t width, bool divide);

  void keep(Gate gate);

 private:
  const char* const* locate(const Column& column, size_t offset);
  void add_gathered(const Query& query, size_t start, size_t stop, float* squares);
  void record(size_t offset, size_t bytes, size_t width);
  float rescue(const Query& query, size_t i, size_t width, bool divide);

  const Corpus* corpus_ = nullptr;
  Trace* trace_ = nullptr;
  size_t size_ = 0;
  bool has_squares_ = false, has_first_band_ = false;
  const char* located_ = nullptr;  // row 0 of what `addresses_` points into, while it is current
  Aligned<uint32_t> rows_, positions_;
  Aligned<const char*> addresses_;
  Aligned<float> sums_, errors_, tails_, squares_, cosines_, gathered_;
};

}  // namespace adawidth
