#include "topk.h"

#include <functional>

#include "kernels.h"

namespace adawidth {
namespace {

constexpr size_t kFewHits = 40;

// Counting ranks has no branches to mispredict. Repeats land on one slot and leave a gap.
size_t sort_few(Hit* hits, size_t count) {
  Hit ranked[kFewHits] = {};
  for (size_t i = 0; i < count; ++i) {
    size_t rank = 0;
#pragma GCC unroll 4
    for (size_t j = 0; j < count; ++j) rank += hits[j] > hits[i];
    ranked[rank] = hits[i];
  }
  size_t distinct = 0;
  for (size_t i = 0; i < count; ++i) {
    hits[distinct] = ranked[i];
    distinct += ranked[i] != 0;
  }
  return distinct;
}

// By the scores' bytes, lowest first. Only runs of equal scores are left to compare.
void sort_many(Hit* hits, size_t count, Hit* spare) {
  for (int shift = 32; shift < 64; shift += 8, std::swap(hits, spare)) {
    const auto bucket = [shift](Hit hit) { return uint8_t(~hit >> shift); };
    size_t starts[257] = {};
    for (size_t i = 0; i < count; ++i) ++starts[bucket(hits[i]) + 1];
    for (size_t b = 1; b < 256; ++b) starts[b] += starts[b - 1];
    for (size_t i = 0; i < count; ++i) spare[starts[bucket(hits[i])]++] = hits[i];
  }
  for (size_t begin = 0, end = 1; end <= count; ++end) {
    if (end < count && hits[end] >> 32 == hits[begin] >> 32) continue;
    if (end - begin > 1) std::sort(hits + begin, hits + end, std::greater<>());
    begin = end;
  }
}

}  // namespace

size_t sort_distinct(Hit* hits, size_t count, Hit* spare) {
  if (count <= kFewHits) return sort_few(hits, count);
  sort_many(hits, count, spare);
  return std::unique(hits, hits + count) - hits;
}

float TopK::floor_of(const float* scores, size_t count) {
  if (k_ <= 32 && count >= (k_ <= 16 ? 32 : 64)) return kernels().floor_of_best(scores, count, k_);
  // A sample's quantile, set a little low, is far cheaper to find than the k-th score itself.
  const size_t step = std::max<size_t>(1, k_ / 24), rank = step == 1 ? k_ : k_ / step + 12;
  copy_.resize(count / step);
  if (rank > copy_.size()) return kNoScore;
  for (size_t i = 0; i < copy_.size(); ++i) copy_[i] = scores[i * step];
  // Damaged rows may give NaN, which no sort can place.
  std::replace_if(copy_.begin(), copy_.end(), [](float x) { return x != x; }, kNoScore);
  std::nth_element(copy_.begin(), copy_.begin() + (rank - 1), copy_.end(), std::greater<>());
  return copy_[rank - 1];
}

size_t TopK::reaching(const float* scores, size_t count, float floor) {
  make_room(positions_, count + kSpare);
  return kernels().at_least(scores, count, floor, positions_.data());
}

void TopK::take(const float* scores, const uint32_t* rows, size_t found) {
  make_room(fresh_, 2 * found);
  for (size_t i = 0; i < found; ++i) {
    const uint32_t at = positions_[i];
    fresh_[i] = make_hit(scores[at], rows ? rows[at] : at);
  }
  if (found) merge(fresh_.data(), sort_distinct(fresh_.data(), found, fresh_.data() + found));
}

// Without a branch on which list is ahead, which could not be predicted.
void TopK::merge(const Hit* sorted, size_t count) {
  if (count == 0) return;
  make_room(merged_, std::min(k_, size_ + count));
  size_t ours = 0, theirs = 0, size = 0;
  for (; size < k_ && (ours < size_ || theirs < count); ++size) {
    const Hit our = ours < size_ ? hits_[ours] : 0, their = theirs < count ? sorted[theirs] : 0;
    merged_[size] = std::max(our, their);
    ours += our >= their;
    theirs += their >= our;
  }
  size_ = size;
  hits_.swap(merged_);
}

void TopK::offer(const float* scores, const uint32_t* rows, size_t count) {
  const size_t few = std::max<size_t>(2 * k_, 32);
  if (threshold() != kNoScore || count <= few) {
    const size_t found = reaching(scores, count, threshold());
    if (found <= few) return take(scores, rows, found);
  }
  const float floor = std::max(threshold(), floor_of(scores, count));
  take(scores, rows, reaching(scores, count, floor));
  // Repeats, or an unlucky sample, may have set the floor too high.
  if (threshold() < floor) take(scores, rows, reaching(scores, count, threshold()));
}

}  // namespace adawidth
