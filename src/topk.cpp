#include "topk.h"

#include <algorithm>
#include <functional>

#include "kernels.h"

namespace adawidth {
namespace {

constexpr size_t kFewKeys = 40;

uint64_t make_key(float score, uint32_t row) {
  const uint32_t bits = bit_cast<uint32_t>(score + 0.0f);  // -0 ties with 0
  return uint64_t(bits ^ (uint32_t(int32_t(bits) >> 31) | 0x80000000)) << 32 | ~row;
}

// Sorts descending, drops repeats, and returns how many are left.
size_t sort_distinct(uint64_t* keys, size_t count) {
  if (count > kFewKeys) {
    std::sort(keys, keys + count, std::greater<>());
    return std::unique(keys, keys + count) - keys;
  }
  // Counting ranks has no branches to mispredict. Repeats land on one slot and leave a gap.
  uint64_t ranked[kFewKeys] = {};
  for (size_t i = 0; i < count; ++i) {
    size_t rank = 0;
#pragma GCC unroll 4
    for (size_t j = 0; j < count; ++j) rank += keys[j] > keys[i];
    ranked[rank] = keys[i];
  }
  size_t distinct = 0;
  for (size_t i = 0; i < count; ++i) {
    keys[distinct] = ranked[i];
    distinct += ranked[i] != 0;
  }
  return distinct;
}

}  // namespace

float TopK::score(size_t rank) const {
  const uint32_t bits = uint32_t(keys_[rank] >> 32);
  return bit_cast<float>(bits >> 31 ? bits ^ 0x80000000 : ~bits);
}

float TopK::floor_of(const float* scores, size_t count) {
  if (k_ <= 32 && count >= 64) return kernels().floor_of_best(scores, count, k_);
  if (count <= std::max(k_, kFewKeys)) return kNoScore;
  // A sample's quantile, set a little low, is far cheaper to find than the k-th score itself.
  const size_t step = std::max<size_t>(1, k_ / 24), rank = step == 1 ? k_ : k_ / step + 12;
  copy_.resize(count / step);
  if (rank > copy_.size()) return kNoScore;
  for (size_t i = 0; i < copy_.size(); ++i) copy_[i] = scores[i * step];
  std::nth_element(copy_.begin(), copy_.begin() + (rank - 1), copy_.end(), std::greater<>());
  return copy_[rank - 1];
}

void TopK::merge(const float* scores, const uint32_t* rows, size_t count, float floor) {
  make_room(positions_, count + kSpare);
  const size_t found = kernels().at_least(scores, count, floor, positions_.data());
  if (found == 0) return;
  make_room(keys_, size_ + found);
  for (size_t i = 0; i < found; ++i) {
    const uint32_t at = positions_[i];
    keys_[size_ + i] = make_key(scores[at], rows ? rows[at] : at);
  }
  uint64_t* keys = keys_.data();
  if (size_ + found <= kFewKeys / 2)
    return void(size_ = std::min(k_, sort_distinct(keys, size_ + found)));
  uint64_t* const end = keys + size_ + sort_distinct(keys + size_, found);
  make_room(merged_, end - keys);
  const auto last =
      std::set_union(keys, keys + size_, keys + size_, end, merged_.begin(), std::greater<>());
  size_ = std::min<size_t>(k_, last - merged_.begin());
  keys_.swap(merged_);
}

void TopK::offer(const float* scores, const uint32_t* rows, size_t count) {
  const float floor = std::max(threshold(), floor_of(scores, count));
  merge(scores, rows, count, floor);
  // Repeats, or an unlucky sample, may have set the floor too high.
  if (threshold() < floor) merge(scores, rows, count, threshold());
}

}  // namespace adawidth
