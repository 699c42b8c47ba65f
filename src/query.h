// One query in the documents' coordinates, with what the gates need to know of it.
#pragma once

#include "corpus.h"

namespace adawidth {

// Covers products that underflow, whose error is absolute rather than relative.
constexpr float kUnderflow = 1e-30f;

// Bounds the error of an fp32 sum of a row's products, relative to the sum of their magnitudes,
// twice over: once for the partial sums and once for the finished score.
constexpr float rounding_at(size_t width) { return (width / 4 + 256) * 0x1p-23f; }

// Under L2, the square of a longer query would overflow fp32.
constexpr double kMaxDistance = 1e18;

class Query {
 public:
  // Takes row i, which is `prepared` if already rotated and cut to the corpus's width.
  // If only its direction counts, an extreme norm is brought near 1, by a power of two.
  void load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared, bool direction);

  // Rotates up to kRotatedAtOnce queries, no further than makes `width` coordinates final.
  static void rotate(Query* const* queries, size_t count, size_t width, Fetches fetches = {});

  // After a full rotation.
  void normalise();
  const QueryPlane& plane(size_t index);
  double tail_norm(size_t start);  // of the coordinates from `start` on, rounded up

  const float* values() const { return values_.data(); }
  double norm(size_t stop) const;

 private:
  void scale(double factor, size_t stop);

  const Corpus* corpus_ = nullptr;
  Aligned<float> values_;
  size_t rotated_ = 0;
  SketchQuery sketch_;
  bool sketch_started_ = false;
  std::vector<std::pair<size_t, double>> tails_;  // the squares left after each start asked for
};

}  // namespace adawidth
