#include "query_queue.h"

#include <algorithm>

namespace adawidth {

void QueryQueue::start(const Corpus& corpus, const Matrix& queries, bool prepared, size_t begin,
                       size_t end, size_t width) {
  corpus_ = &corpus, queries_ = &queries, prepared_ = prepared;
  loaded_ = begin, end_ = end, width_ = width;
  taken_ = pairs_[current_].count = 0;
  load(pairs_[!current_]);
}

void QueryQueue::load(Pair& pair) {
  for (pair.count = 0; pair.count < 2 && loaded_ < end_; ++pair.count)
    pair.queries[pair.count].load(*corpus_, *queries_, loaded_++, prepared_, corpus_->cosine);
}

Query& QueryQueue::next() {
  if (taken_ == pairs_[current_].count) {
    load(pairs_[current_]);
    current_ = !current_, taken_ = 0;
  }
  return pairs_[current_].queries[taken_++];
}

bool QueryQueue::complete(Lookahead band) {
  Pair& pair = pairs_[current_];
  if (pair.queries[taken_ - 1].rotated() >= width_) return false;
  Query::rotate(pair.queries, pair.count, width_, band);
  return true;
}

void QueryQueue::work_while_fetching(Lookahead band) {
  Pair& pair = pairs_[!current_];
  if (pair.count == 0 || band.count == 0) return;
  const size_t done = pair.queries[0].rotated();
  if (done >= width_) return;
  const size_t work = band.count * round_up(band.bytes, kLine) / kLine * kWorkPerLine;
  const size_t block_work = 2 * pair.count * kBlock * (corpus_->query_dim() - done);
  // Most is gained on short bands, which are all latency, so no band gets more than a share.
  constexpr size_t kMostBlocks = 6;
  const size_t blocks = std::min((work + block_work / 2) / block_work, kMostBlocks);
  Query::rotate(pair.queries, pair.count, std::min(width_, done + blocks * kBlock), band);
}

}  // namespace adawidth
