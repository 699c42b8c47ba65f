#include "ranker.h"

#include <algorithm>
#include <utility>

namespace adawidth {
namespace {

using Kind = Plan::Kind;

// Covers products that underflow, whose error is absolute rather than relative.
constexpr float kUnderflow = 1e-30f;

bool sketch_serves(const Corpus& corpus, const Plan& plan) {
  const auto ends_a_band = [&](size_t width) {
    return width % kBandCodes == 0 && width <= corpus.bands * kBandCodes;
  };
  return corpus.bands && plan.kind != Kind::kRouter &&
         std::all_of(plan.widths.begin(), plan.widths.end(), ends_a_band);
}

}  // namespace

void Ranker::start(const Corpus& corpus, const Plan& plan, size_t k, Query& query, Trace* trace) {
  corpus_ = &corpus, plan_ = &plan, trace_ = trace, k_ = k, query_ = &query;
  use_sketch_ = sketch_serves(corpus, plan);
  if (corpus.cosine && plan.kind != Kind::kRouter) query.normalise();
  best_.reset(k);
  make_room(best_partials_, plan.factors.size());
  for (TopK& stage : best_partials_) stage.reset(k);
}

void Ranker::rank(Shortlist& shortlist) {
  const bool to_full_width = plan_->kind != Kind::kRouter;
  stage_ = width_ = 0;
  routed_width_ = to_full_width ? 0 : plan_->widths[0];
  if (!shortlist.has_first_band()) shortlist.zero_sums();
  for (size_t stop; (stop = next_stop(shortlist)); ++stage_) {
    add_band(shortlist, stop);
    if (plan_->kind == Kind::kRouter) {
      route(shortlist);
      continue;
    }
    if (plan_->kind == Kind::kExact) {
      finish_leaders(shortlist);
    } else {
      best_partials_[stage_].offer(shortlist.partials().sums, shortlist.rows(), shortlist.size());
    }
    before_gate_ = shortlist.size();
    shortlist.keep(gate(stage_, error_weight_, tail_weight_));
  }
  if (to_full_width) finish(shortlist);
}

size_t Ranker::next_stop(const Shortlist& shortlist) const {
  if (plan_->kind == Kind::kRouter) return routed_width_ > width_ ? routed_width_ : 0;
  if (plan_->kind == Kind::kCascade)
    return stage_ < plan_->widths.size() && shortlist.size() ? plan_->widths[stage_] : 0;
  // The exact answer does not depend on where the bands end, so the rest is about speed alone.
  const size_t full = corpus_->width, left = shortlist.size();
  if (corpus_->plain || width_ >= full || left <= (stage_ ? 2 : 4 * (k_ - best_.size()))) return 0;
  if (use_sketch_) {
    const size_t done = width_ / kBandCodes;
    if (done == corpus_->bands) return left > k_ ? full : 0;
    // Long runs of memory stream faster, so the reads double for as long as gates drop few rows.
    const size_t span = done && left * 10 > before_gate_ * 9 ? done : 1;
    return std::min(done + span, corpus_->bands) * kBandCodes;
  }
  const size_t stop = width_ + std::max<size_t>(128, width_ / 128 * 64);
  return stop <= full * 3 / 4 ? stop : 0;
}

void Ranker::add_band(Shortlist& shortlist, size_t stop) {
  const size_t start = std::exchange(width_, stop);
  if (plan_->kind == Kind::kRouter) {
    Query::rotate(query_, 1, stop);
    return shortlist.add_row_band(*query_, start, stop, corpus_->cosine);
  }
  const float rounding = query_->rounding();
  if (use_sketch_ && start == corpus_->bands * kBandCodes) {
    // The few coordinates past the sketch, from the row: of the tail, only its rounding is left.
    shortlist.add_row_band(*query_, start, stop, false);
    tail_weight_ *= rounding;
    return;
  }
  if (use_sketch_) {
    shortlist.add_sketch_bands(*query_, start / kBandCodes, stop / kBandCodes);
    error_weight_ = 1;
  } else {
    shortlist.add_row_band(*query_, start, stop, true);
    shortlist.bound_tails(rounding);
    if (start == 0) error_weight_ = rounding * query_->tail_norm(0) + kUnderflow;
  }
  tail_weight_ = tail_weight(stop);
}

// Finishes the candidates that look set to enter the top k, which raises the threshold early.
void Ranker::finish_leaders(Shortlist& shortlist) {
  float* sums = shortlist.partials().sums;
  const float threshold = best_.threshold();
  uint32_t* positions = shortlist.positions();
  size_t count = 0;
  if (threshold != kNoScore) {
    // Relevant rows tend to gain about this share of their bound on the tail.
    constexpr float kLikelyGain = 0.1f;
    count = kernels().reaching(shortlist.partials(), shortlist.size(),
                               {0, kLikelyGain * tail_weight_, threshold}, positions);
  }
  if (threshold == kNoScore || count > k_) {
    leaders_.reset(k_);
    leaders_.offer(sums, nullptr, shortlist.size());
    count = leaders_.size();
    for (size_t rank = 0; rank < count; ++rank) positions[rank] = leaders_.row(rank);
  }
  if (count == 0) return;
  finishing_.start(*corpus_, count, trace_);
  for (size_t i = 0; i < count; ++i) {
    finishing_.push(shortlist.rows()[positions[i]]);
    sums[positions[i]] = kNoScore;  // so that the gate drops it
  }
  finish(finishing_);
}

float Ranker::tail_weight(size_t start) {
  return query_->tail_norm(start) * (1 + query_->rounding()) + kUnderflow;
}

Gate Ranker::gate(size_t stage, float error_weight, float tail_weight) const {
  if (plan_->kind == Kind::kCascade) {
    const float factor = plan_->factors[stage];
    return {factor * error_weight, factor * tail_weight, best_partials_[stage].threshold()};
  }
  // Above -inf, which marks the rows that are finished already.
  const float lowest = std::numeric_limits<float>::lowest();
  return {error_weight, tail_weight, std::max(best_.threshold() - kUnderflow, lowest)};
}

bool Ranker::gates_at_first_band() const {
  return use_sketch_ && (plan_->kind == Kind::kExact ||
                         (!plan_->widths.empty() && plan_->widths[0] == kBandCodes));
}

Gate Ranker::first_gate() { return gate(0, 1, tail_weight(kBandCodes)); }

void Ranker::route(Shortlist& shortlist) {
  const float* scores = shortlist.scores(*query_, width_, corpus_->cosine);
  if (stage_ == 0 && plan_->widths.size() > 1) {
    best_.reset(std::max(k_, kRouterDepth));
    best_.offer(scores, shortlist.rows(), shortlist.size());
    float top[kRouterDepth], features[kFeatures];
    const size_t count = std::min(best_.size(), kRouterDepth);
    for (size_t rank = 0; rank < count; ++rank) top[rank] = best_.score(rank);
    router_features(top, count, features);
    routed_width_ = plan_->route(features);
    if (routed_width_ > width_) best_.reset(k_);
  } else {
    best_.offer(scores, shortlist.rows(), shortlist.size());
  }
}

// The one place that makes full-width scores, so they are the same however a row got here.
void Ranker::finish(Shortlist& shortlist) {
  const bool divide = corpus_->cosine && corpus_->plain;
  shortlist.zero_sums();
  shortlist.add_row_band(*query_, 0, corpus_->width, divide);
  best_.offer(shortlist.scores(*query_, corpus_->width, divide), shortlist.rows(),
              shortlist.size());
}

}  // namespace adawidth
