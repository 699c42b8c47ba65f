#include "query.h"

#include <algorithm>
#include <cmath>

namespace adawidth {

void Query::load(const Corpus& corpus, const Matrix& queries, size_t i, bool prepared) {
  corpus_ = &corpus;
  length_ = queries.columns;
  make_room(values_, length_ + kBandBytes);
  std::fill_n(&values_[length_], kBandBytes, 0);
  raw_norm_ = queries.read_checked(i, values_.data());
  rotated_ = prepared || !corpus.rotation ? corpus.width : 0;
  quantised_ = 0;
}

void Query::tame() {
  if (raw_norm_ > 0 && (raw_norm_ < 0x1p-10 || raw_norm_ > 0x1p10))
    scale(std::ldexp(1.0, -std::ilogb(raw_norm_)), length_);
}

void Query::rotate(size_t width, Lookahead lookahead) {
  if (width <= rotated_) return;
  corpus_->rotation->apply(values_.data(), rotated_, width, lookahead);
  rotated_ = width;
  // The sketch's last band may run past a narrowed store's width.
  if (width == corpus_->width) std::fill_n(&values_[width], kBandBytes, 0);
}

void Query::normalise() {
  if (const double length = norm(0, corpus_->width)) scale(1 / length, corpus_->width);
}

const QueryBand& Query::band(size_t index) {
  make_room(bands_, corpus_->bands);
  for (; quantised_ <= index; ++quantised_) {
    const size_t start = quantised_ * kBandCodes;
    kernels().quantise_band(&values_[start], corpus_->scales + start, rounding(),
                            bands_[quantised_]);
  }
  return bands_[index];
}

double Query::norm(size_t start, size_t stop) const {
  return start < stop ? std::sqrt(kernels().sum_squares(&values_[start], stop - start)) : 0;
}

void Query::scale(double factor, size_t stop) {
  for (size_t j = 0; j < stop; ++j) values_[j] = float(values_[j] * factor);
}

}  // namespace adawidth
