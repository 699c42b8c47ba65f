#include "query.h"

#include <algorithm>
#include <cmath>

namespace adawidth {

void Query::load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared,
                 bool direction) {
  corpus_ = &corpus;
  const size_t length = queries.columns;
  make_room(values_, length + kBandBytes);
  std::fill_n(&values_[length], kBandBytes, 0);
  const double norm = queries.read_checked(i, values_.data());
  if (direction && norm > 0 && (norm < 0x1p-10 || norm > 0x1p10))
    scale(std::ldexp(1.0, -std::ilogb(norm)), length);
  rotated_ = prepared || !corpus.rotation ? corpus.width : 0;
  quantised_ = 0;
  tails_.clear();
}

void Query::rotate(Query* queries, size_t count, size_t width) {
  const Corpus& corpus = *queries->corpus_;
  if (width <= queries->rotated_) return;
  float* const vectors[] = {queries[0].values_.data(), queries[count - 1].values_.data()};
  const size_t done = corpus.rotation->apply(vectors, count, queries->rotated_, width);
  for (size_t q = 0; q < count; ++q) {
    queries[q].rotated_ = done;
    // The sketch's last band may run past a narrowed store's width.
    if (done >= corpus.width) std::fill_n(vectors[q] + corpus.width, kBandBytes, 0);
  }
}

void Query::normalise() {
  if (const double length = norm(corpus_->width)) scale(1 / length, corpus_->width);
}

const QueryBand* Query::bands(size_t count) {
  make_room(bands_, corpus_->bands);
  for (; quantised_ < count; ++quantised_) {
    const size_t start = quantised_ * kBandCodes;
    kernels().quantise_band(&values_[start], corpus_->scales + start, rounding(),
                            bands_[quantised_]);
  }
  return bands_.data();
}

double Query::tail_norm(size_t start) {
  if (start >= corpus_->width) return 0;
  if (tails_.empty()) tails_.emplace_back(0, kernels().sum_squares(values(), corpus_->width));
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
