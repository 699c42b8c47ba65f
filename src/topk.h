// The k best distinct rows, with equal scores in row order.
#pragma once

#include <limits>

#include "aligned.h"

namespace adawidth {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

class TopK {
 public:
  void reset(size_t k) { k_ = k, size_ = 0; }

  // `scores` has kSpare spare entries. Without `rows`, positions stand for them.
  // A row must come with the same score each time.
  void offer(const float* scores, const uint32_t* rows, size_t count);

  size_t size() const { return size_; }
  uint32_t row(size_t rank) const { return ~uint32_t(keys_[rank]); }
  float score(size_t rank) const;

  // What a row must reach to enter.
  float threshold() const { return size_ == k_ ? score(k_ - 1) : kNoScore; }

 private:
  float floor_of(const float* scores, size_t count);
  void merge(const float* scores, const uint32_t* rows, size_t count, float floor);

  size_t k_ = 1, size_ = 0;
  std::vector<uint64_t> keys_, merged_;  // score bits above inverted row, so larger is better
  std::vector<uint32_t> positions_;
  std::vector<float> copy_;
};

}  // namespace adawidth
