// The candidates still in the running, their partial sums, and the reads that extend them.
#pragma once

#include <algorithm>

#include "program.h"
#include "query.h"
#include "reader.h"

namespace adawidth {

class Shortlist {
 public:
  // Empties the list and makes room for `capacity` rows.
  void start(const Corpus& corpus, size_t capacity, Trace* trace);

  // Takes the ids in row i of `candidates`, without the padding. An id that the corpus lacks is
  // skipped or thrown as std::out_of_range. `columns`, if given, receives where each came from.
  void take(const Matrix& candidates, size_t i, bool skip_missing, uint32_t* columns = nullptr);
  void push(uint32_t row) { rows_[size_++] = row; }
  void push(const uint32_t* places, size_t count, uint32_t first_row) {
    std::transform(places, places + count, &rows_[size_],
                   [=](uint32_t at) { return first_row + at; });
    size_ += count;
  }
  // Moves the rows from `first` on to `later`, before any is read.
  void set_aside(size_t first, std::vector<uint32_t>& later);

  size_t size() const { return size_; }
  const uint32_t* rows() const { return rows_.data(); }
  uint32_t* positions() { return positions_.data(); }
  Partials partials() {
    return {sums_.data(), errors_.data(), tails_.data(), has_squares_ ? squares_.data() : nullptr};
  }

  // Brings the partials up to a stage that gates. A score is then within the gate's weights, times
  // the candidate's error and tail, of its sum.
  Gate estimate(Query& query, const Stage& stage);
  // What `gate` compares with its floor, for each candidate.
  const float* values_for(Gate gate);
  void keep(Gate gate);

  // The scores under the corpus's metric, of whole rows or of prefixes, which extend earlier ones.
  // Throws std::invalid_argument where a plain matrix gives one that is not finite.
  const float* whole_scores(const Query& query);
  const float* prefix_scores(const Query& query, size_t stop);
  // The raw sums over [start, stop), of the rows as whole_scores reads them.
  const float* band_sums(const Query& query, size_t start, size_t stop);

  // Starts fetching what a stage will read, so that other work can overlap the wait.
  void expect(const Stage& stage);
  void list_reads(const Stage& stage, std::vector<const char*>& lines) const;

 private:
  size_t first_plane(size_t stop) const { return stop == 1 ? 0 : std::max<size_t>(reached_, 1); }
  Gate estimate_by_planes(Query& query, size_t stop);
  Gate estimate_by_prefix(Query& query, size_t stop);
  void restart_sums(Terms terms);
  Terms terms_for(bool divide) const;
  const float* scores(const Query& query, size_t width, bool divide);
  float rescue(const Query& query, size_t i, size_t width, bool divide);

  const Corpus* corpus_ = nullptr;
  Reader reader_;
  size_t size_ = 0;
  size_t reached_ = 0;  // the planes or coordinates that are in the sums
  bool has_squares_ = false;
  Aligned<uint32_t> rows_, positions_;
  Aligned<float> sums_, errors_, tails_, squares_, values_, copy_;
};

}  // namespace adawidth
