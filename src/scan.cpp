#include "scan.h"

#include <algorithm>

namespace adawidth {

Partials Scan::partials(size_t slot) {
  float* sums = &values_[3 * slot * room_];
  return {sums, sums + room_, sums + 2 * room_, nullptr};
}

void Scan::score_first_band(Shortlist& chunk, Ranker* rankers, size_t count) {
  const char* const* bands = chunk.locate_sketch_band(0);
  const QueryBand* queries[kTogether];
  Partials out[kTogether];
  for (size_t q = 0; q < count; ++q) queries[q] = rankers[q].query().bands(1), out[q] = partials(q);
  if (count == kTogether) return kernels().sketch_together(queries, bands, chunk.size(), out);
  for (size_t q = 0; q < count; ++q) {
    std::fill_n(out[q].sums, 2 * room_, 0);
    kernels().dot_sketch(queries[q], 1, bands, chunk.size(), out[q]);
  }
}

void Scan::rank(const Corpus& corpus, Shortlist& chunk, Ranker* rankers, size_t count) {
  if (chunk.size() == 0) return;
  if (!rankers->gates_at_first_band()) {
    for (Ranker* ranker = rankers; ranker < rankers + count; ++ranker) {
      survivors_.start(corpus, chunk.size(), nullptr);
      survivors_.take_rows(chunk.rows(), chunk.size());
      ranker->rank(survivors_);
    }
    return;
  }
  // Few rows pass the first gate, so it is applied before a shortlist is made of them.
  room_ = round_up(chunk.size(), 16) + kSpare + 16;
  make_room(values_, 3 * kTogether * room_);
  for (size_t first = 0, size; first < count; first += size) {
    // The first query goes alone, since only its kernel fetches ahead.
    size = first ? std::min(kTogether, count - first) : 1;
    score_first_band(chunk, rankers + first, size);
    for (size_t q = 0; q < size; ++q) {
      Ranker& ranker = rankers[first + q];
      const Gate gate = ranker.first_gate();
      const size_t passed = kernels().reaching(partials(q), chunk.size(), gate, chunk.positions());
      if (passed == 0) continue;
      survivors_.start(corpus, passed, nullptr);
      survivors_.take_scored(chunk.rows(), partials(q), chunk.positions(), passed);
      ranker.rank(survivors_);
    }
  }
}

}  // namespace adawidth
