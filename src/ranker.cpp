#include "ranker.h"

namespace adawidth {
namespace {

// So few candidates are finished sooner than they are gated again, unless their rows are on disk.
constexpr size_t kFewCandidates = 4;

}  // namespace

void Ranker::start(const Corpus& corpus, const Program& program, Query& query, size_t k,
                   Trace* trace, float floor, size_t first_stage) {
  corpus_ = &corpus;
  program_ = &program;
  query_ = &query;
  trace_ = trace;
  k_ = k;
  routed_width_ = corpus.width();
  has_leaders_ = false;
  newest_.clear();
  best_.reset(k, floor);
  go_to(first_stage);
}

bool Ranker::start_whole_list(const Corpus& corpus, const Program& program, Query& query, size_t k,
                              Trace* trace) {
  start(corpus, program, query, k, trace);
  if (program.newest) shortlist_.set_aside(program.first_new_row(corpus), newest_);
  program_ = &program.for_depth(shortlist_.size());
  const bool gives_way = program_ != &program;
  for (; gives_way && !newest_.empty(); newest_.pop_back()) shortlist_.push(newest_.back());
  go_to(0);
  return gives_way;
}

bool Ranker::turn_to_newest() {
  if (newest_.empty()) return false;
  shortlist_.start(*corpus_, newest_.size(), trace_);
  for (; !newest_.empty(); newest_.pop_back()) shortlist_.push(newest_.back());
  program_ = program_->otherwise.get();
  return go_to(0);
}

// Moves on to this stage, or past it if it can be left out and would not pay.
bool Ranker::go_to(size_t next) {
  const size_t left = shortlist_.size();
  const bool on_disk = bool(corpus_->bodies.file);
  const size_t few = best_.threshold() == kNoScore ? (on_disk ? k_ : 3 * k_)
                     : on_disk                     ? 0
                                                   : kFewCandidates;
  stage_ = next;
  // A margin drops nothing from a list of k.
  while (stage().is_optional() ? left <= few : stage().rule == Rule::kMargin && left <= k_)
    ++stage_;
  return left > 0;
}

void Ranker::expect() {
  if (has_leaders_) return leaders_.expect(program_->stages.back());
  shortlist_.expect(stage());
}

bool Ranker::step_in_stage() {
  if (has_leaders_) {
    has_leaders_ = false;
    best_.offer(leaders_.whole_scores(*query_), leaders_.rows(), leaders_.size());
    keep_above(best_.threshold());
    return go_to(stage_ + 1);
  }
  if (shortlist_.size() == 0) return false;
  if (stage().rule == Rule::kRoute) return route() && go_to(stage_ + 1);
  if (stage().rule == Rule::kSelect) {
    select();
    return false;
  }
  gate_ = shortlist_.estimate(*query_, stage());
  if (stage().rule == Rule::kMargin) {
    const float factor = stage().factor, floor = kth_best(shortlist_.partials().sums);
    shortlist_.keep({factor * gate_.error_weight, factor * gate_.tail_weight, floor});
  } else if (stage().rule == Rule::kInterval) {
    const Gate lowest{-gate_.error_weight, -gate_.tail_weight, 0};
    keep_above(std::max(best_.threshold(), kth_best(shortlist_.values_for(lowest)) - kUnderflow));
  } else if (choose_leaders()) {
    return true;
  } else {
    keep_above(best_.threshold());
  }
  return go_to(stage_ + 1);
}

float Ranker::kth_best(const float* values) {
  estimates_.reset(k_);
  estimates_.offer(values, shortlist_.rows(), shortlist_.size());
  return estimates_.threshold();
}

void Ranker::keep_above(float floor) {
  // Above -inf, which marks the rows that are finished already.
  gate_.floor = std::max(floor - kUnderflow, std::numeric_limits<float>::lowest());
  shortlist_.keep(gate_);
}

// Sets aside the candidates that look set to enter the top k. Finishing them raises the threshold.
bool Ranker::choose_leaders() {
  float* sums = shortlist_.partials().sums;
  uint32_t* positions = shortlist_.positions();
  const Gate likely{0, kLikelyGain * gate_.tail_weight, best_.threshold()};
  size_t count = SIZE_MAX;
  if (likely.floor != kNoScore)
    count = kernels().reaching(shortlist_.partials(), shortlist_.size(), likely, positions);
  if (count > k_) {
    estimates_.reset(k_);
    estimates_.offer(sums, nullptr, shortlist_.size());
    count = estimates_.size();
    for (size_t rank = 0; rank < count; ++rank) positions[rank] = row_of(estimates_.hits()[rank]);
  }
  leaders_.start(*corpus_, count, trace_);
  for (size_t i = 0; i < count; ++i) {
    leaders_.push(shortlist_.rows()[positions[i]]);
    sums[positions[i]] = kNoScore;  // so that the gate drops it
  }
  has_leaders_ = count > 0;
  return has_leaders_;
}

// Ranks at the first width, and returns whether the query is to be widened.
bool Ranker::route() {
  best_.reset(std::max(k_, kRouterDepth));
  select();
  float top[kRouterDepth], features[kFeatures];
  const size_t count = std::min(best_.size(), kRouterDepth);
  for (size_t rank = 0; rank < count; ++rank) top[rank] = score_of(best_.hits()[rank]);
  router_features(top, count, features);
  routed_width_ = program_->router->route(features);
  if (routed_width_ <= stage().stop) return false;
  best_.reset(k_);
  return true;
}

void Ranker::select() {
  const size_t stop = std::min(stage().stop, routed_width_);
  Query::rotate(&query_, 1, stop);
  const float* scores = stage().source == Source::kWhole ? shortlist_.whole_scores(*query_)
                                                         : shortlist_.prefix_scores(*query_, stop);
  best_.offer(scores, shortlist_.rows(), shortlist_.size());
}

}  // namespace adawidth
