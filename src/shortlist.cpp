#include "shortlist.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace adawidth {
namespace {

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
  corpus_ = &corpus;
  reader_.start(corpus, trace);
  size_ = reached_ = 0;
  has_squares_ = false;
  const size_t room = capacity + kSpare;
  if (room <= rows_.size()) return;
  for (auto* values : {&sums_, &errors_, &tails_, &squares_, &values_}) make_room(*values, room);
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
    size_ = count;
    if (all_good >> 63) return;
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

void Shortlist::set_aside(size_t first, std::vector<uint32_t>& later) {
  const size_t count = std::exchange(size_, 0);
  for (size_t i = 0; i < count; ++i) {
    if (rows_[i] < first) {
      push(rows_[i]);
    } else {
      later.push_back(rows_[i]);
    }
  }
}

Gate Shortlist::estimate(Query& query, const Stage& stage) {
  return stage.source == Source::kSketch ? estimate_by_planes(query, stage.stop)
                                         : estimate_by_prefix(query, stage.stop);
}

Gate Shortlist::estimate_by_planes(Query& query, size_t stop) {
  for (size_t plane = first_plane(stop); plane < stop; ++plane)
    reader_.add_plane({rows(), size_}, plane, query.plane(plane), partials());
  reached_ = stop;
  return {1, query.plane(stop - 1).tail_weight, 0};
}

// The tail is what a row's norm has left after its prefix. Under L2, a score is twice the inner
// product less both squared norms.
Gate Shortlist::estimate_by_prefix(Query& query, size_t stop) {
  const bool by_distance = corpus_->metric == Metric::kL2, first = reached_ == 0;
  if (first) restart_sums(Terms::kProductsAndSquares);
  float *sums = sums_.data(), *norms = errors_.data(), *tails = tails_.data();
  if (corpus_->metric == Metric::kCosine) {
    std::fill_n(norms, size_, kUnitNormAbove);
  } else {
    reader_.read_norms({rows(), size_}, norms);
  }
  const float query_norm = float(query.tail_norm(0));
  for (size_t i = 0; by_distance && i < size_; ++i)
    sums[i] = (first ? -norms[i] * norms[i] - query_norm * query_norm : sums[i]) / 2;
  reader_.add_rows({rows(), size_}, query.values(), std::exchange(reached_, stop), stop,
                   Terms::kProductsAndSquares, false, partials());

  // A prefix is read without its residuals.
  const float residual = corpus_->format.residuals ? kResidualShare : 0;
  const float rounding = rounding_at(corpus_->width()), slack = 1 + rounding + 3 * residual;
  const float* squares = squares_.data();
  for (size_t i = 0; i < size_; ++i)
    tails[i] = std::sqrt(std::max(0.0f, norms[i] * norms[i] * slack - squares[i]));
  const float tail_weight = float(query.tail_norm(stop)) * (1 + rounding) + kUnderflow;
  if (!by_distance) return {(rounding + residual) * query_norm + kUnderflow, tail_weight, 0};
  for (size_t i = 0; i < size_; ++i) {
    const float farthest = norms[i] + query_norm;
    sums[i] *= 2;
    errors_[i] = rounding * farthest * farthest + 2 * residual * norms[i] * query_norm;
  }
  return {1, 2 * tail_weight, 0};
}

const float* Shortlist::values_for(Gate gate) {
  kernels().gate_values(partials(), size_, gate, values_.data());
  return values_.data();
}

void Shortlist::keep(Gate gate) {
  size_ = kernels().keep_reaching(partials(), size_, gate, rows_.data());
}

void Shortlist::restart_sums(Terms terms) {
  has_squares_ = terms == Terms::kProductsAndSquares;
  std::fill_n(sums_.data(), round_up(size_, 16), 0);
  if (has_squares_) std::fill_n(squares_.data(), round_up(size_, 16), 0);
}

Terms Shortlist::terms_for(bool divide) const {
  if (corpus_->metric == Metric::kL2) return Terms::kNegatedDistances;
  return divide ? Terms::kProductsAndSquares : Terms::kProducts;
}

// The one place that makes whole scores, so they are the same however a row got here.
const float* Shortlist::whole_scores(const Query& query) {
  const bool divide = corpus_->metric == Metric::kCosine && corpus_->plain;
  const Terms terms = terms_for(divide);
  restart_sums(terms);
  reader_.add_rows({rows(), size_}, query.values(), 0, corpus_->width(), terms, true, partials());
  return scores(query, corpus_->width(), divide);
}

const float* Shortlist::prefix_scores(const Query& query, size_t stop) {
  const bool divide = corpus_->metric == Metric::kCosine;
  const Terms terms = terms_for(divide);
  if (reached_ == 0) restart_sums(terms);
  reader_.add_rows({rows(), size_}, query.values(), std::exchange(reached_, stop), stop, terms,
                   false, partials());
  return scores(query, stop, divide);
}

const float* Shortlist::band_sums(const Query& query, size_t start, size_t stop) {
  const Terms terms = terms_for(false);
  restart_sums(terms);
  reader_.add_rows({rows(), size_}, query.values(), start, stop, terms, true, partials());
  return scores(query, stop, false);
}

void Shortlist::expect(const Stage& stage) {
  const Rows list{rows(), size_};
  if (stage.source == Source::kSketch) return reader_.expect_plane(list, first_plane(stage.stop));
  const bool whole = stage.source == Source::kWhole;
  reader_.expect_rows(list, whole ? 0 : reached_, stage.stop, whole);
}

void Shortlist::list_reads(const Stage& stage, std::vector<const char*>& lines) const {
  if (stage.source != Source::kSketch) return;
  const Column& column = corpus_->planes[first_plane(stage.stop)];
  if (column.file) return;
  constexpr size_t kMostRows = 512;  // about as many as one rotation has time for
  const size_t before = lines.size(), count = std::min(size_, kMostRows);
  lines.resize(before + count);
  for (size_t i = 0; i < count; ++i) lines[before + i] = column.at(rows_[i]);
}

const float* Shortlist::scores(const Query& query, size_t width, bool divide) {
  float* scores = divide ? values_.data() : sums_.data();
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
  make_room(copy_, width);
  docs.read(rows_[i], width, copy_.data());
  double sum = 0;
  for (size_t j = 0; j < width; ++j) {
    if (!std::isfinite(copy_[j])) docs.refuse_value(rows_[i], j, copy_[j]);
    sum += double(query.values()[j]) * copy_[j];
  }
  if (!divide)
    throw std::invalid_argument("the score of " + docs.place(rows_[i]) + " overflows float32" +
                                "; scale the documents or the queries down");
  const double norms = query.norm(width) * std::sqrt(kernels().sum_squares(&copy_[0], width));
  return norms > 0 ? float(sum / norms) : 0;
}

}  // namespace adawidth
