#include "shortlist.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace adawidth {
namespace {

// A unit row rounded to fp16 is no longer than this.
constexpr float kUnitNormAbove = 1.0005f;

[[noreturn]] void refuse_id(const Corpus& corpus, const std::string& place, int64_t id) {
  const std::string rows = std::to_string(corpus.size),
                    holder = corpus.plain ? "docs" : "the store";
  std::string fault = " but " + holder + " has " + rows + " rows; use ";
  if (corpus.size) fault += "ids 0 to " + std::to_string(corpus.size - 1) + ", or ";
  if (uint64_t(id) < corpus.size) fault = ", which was removed from the store; use ";
  throw std::out_of_range(place + " is " + std::to_string(id) + fault +
                          "-1 for padding, or pass missing='skip'");
}

}  // namespace

void Shortlist::start(const Corpus& corpus, size_t capacity, Trace* trace) {
  corpus_ = &corpus, trace_ = trace, size_ = 0, located_ = nullptr, has_first_band_ = false;
  const size_t room = capacity + kSpare;
  if (room <= rows_.size()) return;
  for (auto* values : {&sums_, &errors_, &tails_, &squares_, &cosines_}) make_room(*values, room);
  make_room(addresses_, room);
  make_room(positions_, room);
  make_room(rows_, room);  // last, so that a failed allocation is tried again
}

void Shortlist::take(const Matrix& candidates, size_t i, bool skip_missing, uint32_t* columns) {
  const char* ids = candidates.row(i);
  const size_t count = candidates.columns, limit = corpus_->size;
  uint32_t* rows = rows_.data();
  if (!columns && !corpus_->removed && candidates.column_stride == sizeof(int64_t)) {
    // Most shortlists hold only good ids, which this loop can confirm with vectors.
    uint64_t all_good = ~uint64_t{0};
    for (size_t j = 0; j < count; ++j) {
      const uint64_t id = load<uint64_t>(ids + j * sizeof(int64_t));
      rows[j] = uint32_t(id);
      all_good &= (id - limit) & ~id;  // the top bit is set for 0 <= id < limit
    }
    if (all_good >> 63) return void(size_ = count);
  }
  size_t size = 0;
  for (size_t j = 0; j < count; ++j) {
    const int64_t id = load<int64_t>(ids + ptrdiff_t(j) * candidates.column_stride);
    if (uint64_t(id) < limit && !corpus_->is_removed(id)) {
      if (columns) columns[size] = j;
      rows[size++] = id;
    } else if (id != -1 && !skip_missing) {
      refuse_id(*corpus_, candidates.place(i, j), id);
    }
  }
  size_ = size;
}

void Shortlist::take_range(size_t begin, size_t end) {
  if (!corpus_->removed) {
    size_ = end - begin;
    return std::iota(rows_.data(), rows_.data() + size_, uint32_t(begin));
  }
  for (size_t row = begin; row < end; ++row)
    if (!corpus_->is_removed(row)) push(row);
}

void Shortlist::take_rows(const uint32_t* rows, size_t count) {
  std::copy_n(rows, size_ = count, rows_.data());
}

void Shortlist::take_scored(const uint32_t* rows, Partials partials, const uint32_t* positions,
                            size_t count) {
  size_ = count, has_squares_ = false, has_first_band_ = true;
  for (size_t i = 0; i < count; ++i) {
    const uint32_t at = positions[i];
    rows_[i] = rows[at], sums_[i] = partials.sums[at];
    errors_[i] = partials.errors[at], tails_[i] = partials.tails[at];
  }
}

void Shortlist::zero_sums() {
  has_squares_ = false;
  for (auto* values : {&sums_, &errors_}) std::fill_n(values->data(), round_up(size_, 16), 0);
}

const char* const* Shortlist::locate(const Column& column, size_t offset) {
  const char** addresses = addresses_.data();
  if (size_ == 0 || located_ == column.at(0) + offset) return addresses;
  located_ = column.at(0) + offset;
  const uint32_t* rows = rows_.data();
  const size_t size = size_;
  if (column.added) {
    for (size_t i = 0; i < size; ++i) addresses[i] = column.at(rows[i]) + offset;
  } else {
    const char* first = located_;
    const ptrdiff_t stride = column.stride;
    for (size_t i = 0; i < size; ++i) addresses[i] = first + ptrdiff_t(rows[i]) * stride;
  }
  std::fill_n(addresses + size, kSpare / 2, addresses[size - 1]);
  return addresses;
}

void Shortlist::record(size_t offset, size_t bytes, size_t width) {
  for (size_t i = 0; trace_ && i < size_; ++i) {
    trace_->read(addresses_[i] + offset, bytes);
    trace_->reached(rows_[i], std::min(width, corpus_->width));
  }
}

const char* const* Shortlist::locate_sketch_band(size_t band) {
  return band ? locate(corpus_->sketch_rest, (band - 1) * kBandBytes)
              : locate(corpus_->sketch_head, 0);
}

void Shortlist::add_sketch_bands(Query& query, size_t first, size_t stop) {
  if (first == 0 && has_first_band_) first = 1;
  for (size_t end; first < stop; first = end) {
    end = first ? stop : 1;  // the first band is an array of its own
    const size_t span = end - first;
    kernels().dot_sketch(query.bands(end) + first, span, locate_sketch_band(first), size_,
                         partials());
    record(0, span * kBandBytes, end * kBandCodes);
  }
}

void Shortlist::add_row_band(const Query& query, size_t start, size_t stop, bool with_squares) {
  if (size_ == 0) return;
  if (with_squares && !std::exchange(has_squares_, true))
    std::fill_n(squares_.data(), round_up(size_, 16), 0);
  float* squares = with_squares ? squares_.data() : nullptr;
  const Matrix* plain = corpus_->plain;
  const char* const* rows = locate(corpus_->rows, 0);
  if (plain && !plain->dense()) return add_gathered(query, start, stop, squares);
  const size_t item_size = plain ? plain->item_size : 2;
  const DotKernel dot = item_size == 2 ? kernels().dot_f16 : kernels().dot_f32;
  dot(query.values(), rows, size_, start, stop, sums_.data(), squares);
  record(start * item_size, (stop - start) * item_size, stop);
}

// Rows that the kernels cannot read in place go through fp32 copies, four at a time.
void Shortlist::add_gathered(const Query& query, size_t start, size_t stop, float* squares) {
  const Matrix& docs = *corpus_->plain;
  make_room(gathered_, 4 * stop);
  const char* copies[kSpare];
  for (size_t r = 0; r < kSpare; ++r) copies[r] = reinterpret_cast<char*>(&gathered_[r % 4 * stop]);
  for (size_t i = 0; i < size_; i += 4) {
    const size_t count = std::min<size_t>(4, size_ - i);
    for (size_t r = 0; r < count; ++r) docs.read(rows_[i + r], stop, &gathered_[r * stop]);
    kernels().dot_f32(query.values(), copies, count, start, stop, &sums_[i],
                      squares ? squares + i : nullptr);
  }
  for (size_t i = 0; trace_ && i < size_; ++i) {
    for (size_t j = start; j < stop; ++j)
      trace_->read(addresses_[i] + ptrdiff_t(j) * docs.column_stride, docs.item_size);
    trace_->reached(rows_[i], stop);
  }
}

void Shortlist::bound_tails(float rounding) {
  float *norms = errors_.data(), *tails = tails_.data();
  if (corpus_->cosine) {
    std::fill_n(norms, size_, kUnitNormAbove);
  } else {
    for (size_t i = 0; i < size_; ++i) norms[i] = load<float>(corpus_->norms.at(rows_[i]));
    for (size_t i = 0; trace_ && i < size_; ++i)
      trace_->read(corpus_->norms.at(rows_[i]), sizeof(float));
  }
  const float* squares = squares_.data();
  for (size_t i = 0; i < size_; ++i)
    tails[i] = std::sqrt(std::max(0.0f, norms[i] * norms[i] * (1 + rounding) - squares[i]));
}

const float* Shortlist::scores(const Query& query, size_t width, bool divide) {
  float* scores = divide ? cosines_.data() : sums_.data();
  if (divide) {
    const double norm = query.norm(width);
    kernels().cosines(sums_.data(), squares_.data(), size_, norm > 1e-30 ? 1 / norm : 0, scores);
  }
  if (!corpus_->plain) return scores;
  const float* squares = squares_.data();
  const auto doubtful = [&](size_t i) {
    const bool finite = std::abs(scores[i]) < 3e38f;
    const bool squares_fit = (squares[i] > 1e-25f) & (squares[i] < 1e37f);
    return !(finite & (squares_fit | !divide));
  };
  int any = 0;
  for (size_t i = 0; i < size_; ++i) any |= doubtful(i);
  for (size_t i = 0; any && i < size_; ++i)
    if (doubtful(i)) scores[i] = rescue(query, i, width, divide);
  return scores;
}

// Scores a plain row in double where fp32 overflowed or underflowed, or says what is wrong with it.
float Shortlist::rescue(const Query& query, size_t i, size_t width, bool divide) {
  const Matrix& docs = *corpus_->plain;
  make_room(gathered_, width);
  docs.read(rows_[i], width, gathered_.data());
  double sum = 0;
  for (size_t j = 0; j < width; ++j) {
    if (!std::isfinite(gathered_[j])) docs.refuse_value(rows_[i], j, gathered_[j]);
    sum += double(query.values()[j]) * gathered_[j];
  }
  if (!divide)
    throw std::invalid_argument("the score of " + docs.place(rows_[i]) + " overflows float32" +
                                "; scale the documents or the queries down");
  const double norms = query.norm(width) * std::sqrt(kernels().sum_squares(&gathered_[0], width));
  return norms > 0 ? float(sum / norms) : 0;
}

void Shortlist::keep(Gate gate) {
  size_ = kernels().keep_reaching(partials(), size_, gate, rows_.data());
  located_ = nullptr;
}

}  // namespace adawidth
