// The k best distinct rows, with equal scores in row order.
#pragma once

#include <algorithm>
#include <limits>

#include "aligned.h"

namespace adawidth {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// A score's bits above the inverted row, so that a larger key is a better result.
using Hit = uint64_t;

inline Hit make_hit(float score, uint32_t row) {
  const uint32_t bits = bit_cast<uint32_t>(score + 0.0f);  // -0 ties with 0
  return uint64_t(bits ^ (uint32_t(int32_t(bits) >> 31) | 0x80000000)) << 32 | ~row;
}

inline uint32_t row_of(Hit hit) { return ~uint32_t(hit); }

inline float score_of(Hit hit) {
  const uint32_t bits = uint32_t(hit >> 32);
  return bit_cast<float>(bits >> 31 ? bits ^ 0x80000000 : ~bits);
}

// Sorts best first, drops repeats, and returns how many are left. `spare` has room for as many.
size_t sort_distinct(Hit* hits, size_t count, Hit* spare);

class TopK {
 public:
  // No score below `floor` enters.
  void reset(size_t k, float floor = kNoScore) {
    k_ = k;
    size_ = 0;
    floor_ = floor;
  }

  // `scores` has kSpare spare entries. Without `rows`, positions stand for them.
  // A row must come with the same score each time.
  void offer(const float* scores, const uint32_t* rows, size_t count);
  void offer(const TopK& other) { merge(other.hits(), other.size()); }
  void merge(const Hit* sorted, size_t count);

  size_t size() const { return size_; }
  const Hit* hits() const { return hits_.data(); }

  // What a row must reach to enter.
  float threshold() const { return size_ == k_ ? score_of(hits_[k_ - 1]) : floor_; }

 private:
  float floor_of(const float* scores, size_t count);
  // The first finds the positions that reach the floor, and the second takes those in.
  size_t reaching(const float* scores, size_t count, float floor);
  void take(const float* scores, const uint32_t* rows, size_t found);

  size_t k_ = 1, size_ = 0;
  float floor_ = kNoScore;
  std::vector<Hit> hits_, fresh_, merged_;
  std::vector<uint32_t> positions_;
  std::vector<float> copy_;
};

}  // namespace adawidth
