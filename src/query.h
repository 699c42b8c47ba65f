// One query in the documents' coordinates, with what the gates need to know of it.
#pragma once

#include "corpus.h"

namespace adawidth {

class Query {
 public:
  // Takes row i, which is `prepared` if already rotated and cut to the corpus's width.
  void load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared);

  // Under cosine only the direction counts: brings an extreme norm near 1, by a power of two.
  void tame();

  // Rotates no further than is needed to make the first `width` coordinates final.
  void rotate(size_t width, Lookahead lookahead = {});

  // After a full rotation.
  void normalise();
  const QueryBand& band(size_t index);

  const float* values() const { return values_.data(); }
  double norm(size_t start, size_t stop) const;

  // Bounds the error of an fp32 sum of a row's products, relative to the sum of their magnitudes,
  // twice over: once for the partial sums and once for the finished score.
  float rounding() const { return (corpus_->width / 4 + 256) * 0x1p-23f; }

 private:
  void scale(double factor, size_t stop);

  const Corpus* corpus_ = nullptr;
  Aligned<float> values_;
  size_t length_ = 0, rotated_ = 0, quantised_ = 0;
  double raw_norm_ = 0;
  std::vector<QueryBand> bands_;
};

}  // namespace adawidth
