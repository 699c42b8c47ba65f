#include "query.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace adawidth {

void Query::load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared,
                 bool direction) {
  corpus_ = &corpus;
  const size_t length = queries.columns;
  make_room(values_, length + kRun);
  std::fill_n(&values_[length], kRun, 0);
  const double limit = corpus.metric == Metric::kL2 ? kMaxDistance : kMaxNorm;
  const double norm = queries.read_checked(i, values_.data(), limit);
  if (direction && norm > 0 && (norm < 0x1p-10 || norm > 0x1p10))
    scale(std::ldexp(1.0, -std::ilogb(norm)), length);
  rotated_ = prepared || !corpus.rotation ? corpus.width() : 0;
  sketch_started_ = false;
  tails_.clear();
}

void Query::rotate(Query* const* queries, size_t count, size_t width, Fetches fetches) {
  const Query& first = **queries;
  if (width <= first.rotated_) return;
  float* vectors[kRotatedAtOnce] = {};
  for (size_t q = 0; q < count; ++q) vectors[q] = queries[q]->values_.data();
  const size_t done =
      first.corpus_->rotation->apply(vectors, count, first.rotated_, width, fetches);
  for (size_t q = 0; q < count; ++q) queries[q]->rotated_ = done;
}

void Query::normalise() {
  if (const double length = norm(corpus_->width())) scale(1 / length, corpus_->width());
}

const QueryPlane& Query::plane(size_t index) {
  if (!sketch_started_) {
    sketch_.start(*corpus_->sketch, values(), norm(corpus_->width()),
                  rounding_at(corpus_->width()));
    sketch_started_ = true;
  }
  return sketch_.plane(index);
}

double Query::tail_norm(size_t start) {
  if (start >= corpus_->width()) return 0;
  if (tails_.empty()) tails_.emplace_back(0, kernels().sum_squares(values(), corpus_->width()));
  auto known = std::find_if(tails_.rbegin(), tails_.rend(),
                            [&](const auto& tail) { return tail.first <= start; });
  auto [from, squares] = *known;
  if (from < start) {
    squares -= kernels().sum_squares(values() + from, start - from);
    tails_.emplace_back(start, squares);
  }
  return std::sqrt(squares + tails_[0].second * 1e-12);  // more than the subtractions can lose
}

double Query::norm(size_t stop) const { return std::sqrt(kernels().sum_squares(values(), stop)); }

void Query::scale(double factor, size_t stop) {
  for (size_t j = 0; j < stop; ++j) values_[j] = float(values_[j] * factor);
}

}  // namespace adawidth
