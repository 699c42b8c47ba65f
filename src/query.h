// One query in the documents' coordinates, with what the gates need to know of it.
#pragma once

#include "corpus.h"

namespace adawidth {

class Query {
 public:
  // Takes row i, which is `prepared` if already rotated and cut to the corpus's width.
  // If only its direction counts, an extreme norm is brought near 1, by a power of two.
  void load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared, bool direction);

  // Rotates one or two queries, no further than makes their first `width` coordinates final.
  static void rotate(Query* queries, size_t count, size_t width);
  size_t rotated() const { return rotated_; }

  // After a full rotation.
  void normalise();
  const QueryBand* bands(size_t count);  // the first so many, quantised
  double tail_norm(size_t start);        // of the coordinates from `start` on, rounded up

  const float* values() const { return values_.data(); }
  double norm(size_t stop) const;

  // Bounds the error of an fp32 sum of a row's products, relative to the sum of their magnitudes,
  // twice over: once for the partial sums and once for the finished score.
  float rounding() const { return (corpus_->width / 4 + 256) * 0x1p-23f; }

 private:
  void scale(double factor, size_t stop);

  const Corpus* corpus_ = nullptr;
  Aligned<float> values_;
  size_t rotated_ = 0, quantised_ = 0;
  std::vector<QueryBand> bands_;
  std::vector<std::pair<size_t, double>> tails_;  // the squares left after each start asked for
};

}  // namespace adawidth
