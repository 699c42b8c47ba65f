#include "ranker.h"

#include <algorithm>
#include <utility>

namespace adawidth {
namespace {

using Gate = Plan::Gate;

// Covers products that underflow, whose error is absolute rather than relative.
constexpr float kUnderflow = 1e-30f;

bool sketch_serves(const Corpus& corpus, const Plan& plan) {
  const auto ends_a_band = [&](size_t width) {
    return width % kBandCodes == 0 && width <= corpus.bands * kBandCodes;
  };
  return corpus.bands && plan.gate != Gate::kRouter &&
         std::all_of(plan.widths.begin(), plan.widths.end(), ends_a_band);
}

}  // namespace

void Ranker::start(const Corpus& corpus, const Plan& plan, size_t k, Query& query, Trace* trace) {
  corpus_ = &corpus, plan_ = &plan, trace_ = trace, k_ = k, query_ = &query;
  use_sketch_ = sketch_serves(corpus, plan);
  if (corpus.cosine && plan.gate != Gate::kRouter) query.normalise();
  best_.reset(k);
  make_room(best_partials_, plan.factors.size());
  for (TopK& stage : best_partials_) stage.reset(k);
}

void Ranker::rank(Shortlist& shortlist) {
  const bool to_full_width = plan_->gate != Gate::kRouter;
  stage_ = width_ = 0;
  routed_width_ = to_full_width ? 0 : plan_->widths[0];
  shortlist.zero_sums();
  for (size_t stop; (stop = next_stop(shortlist)); ++stage_) {
    add_band(shortlist, stop);
    switch (plan_->gate) {
      case Gate::kExact:
        gate_exact(shortlist);
        break;
      case Gate::kCascade:
        gate_cascade(shortlist);
        break;
      case Gate::kRouter:
        gate_router(shortlist);
    }
  }
  if (to_full_width) finish(shortlist);
}

size_t Ranker::next_stop(const Shortlist& shortlist) const {
  if (plan_->gate == Gate::kRouter) return routed_width_ > width_ ? routed_width_ : 0;
  if (plan_->gate == Gate::kCascade)
    return stage_ < plan_->widths.size() && shortlist.size() ? plan_->widths[stage_] : 0;
  // The exact answer does not depend on where the bands end, so the rest is about speed alone.
  const size_t full = corpus_->width, left = shortlist.size();
  if (corpus_->plain || width_ >= full || left <= (stage_ ? 2 : 2 * (k_ - best_.size()))) return 0;
  if (use_sketch_) return stage_ < corpus_->bands ? width_ + kBandCodes : left > k_ ? full : 0;
  const size_t stop = width_ + std::max<size_t>(128, width_ / 128 * 64);
  return stop <= full * 3 / 4 ? stop : 0;
}

void Ranker::add_band(Shortlist& shortlist, size_t stop) {
  const size_t start = std::exchange(width_, stop);
  if (plan_->gate == Gate::kRouter) {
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
    for (size_t at = start; at < stop; at += kBandCodes)
      shortlist.add_sketch_band(*query_, at / kBandCodes);
    error_weight_ = 1;
  } else {
    shortlist.add_row_band(*query_, start, stop, true);
    shortlist.bound_tails(rounding);
    if (start == 0) error_weight_ = rounding * query_->tail_norm(0) + kUnderflow;
  }
  tail_weight_ = query_->tail_norm(stop) * (1 + rounding) + kUnderflow;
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
    count = kernels().reaching(shortlist.partials(), shortlist.size(), 0,
                               kLikelyGain * tail_weight_, threshold, positions);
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

void Ranker::gate_exact(Shortlist& shortlist) {
  finish_leaders(shortlist);
  const float floor =
      std::max(best_.threshold() - kUnderflow, std::numeric_limits<float>::lowest());
  shortlist.keep(error_weight_, tail_weight_, floor);
}

void Ranker::gate_cascade(Shortlist& shortlist) {
  TopK& leaders = best_partials_[stage_];
  leaders.offer(shortlist.partials().sums, shortlist.rows(), shortlist.size());
  const float factor = plan_->factors[stage_];
  shortlist.keep(factor * error_weight_, factor * tail_weight_, leaders.threshold());
}

void Ranker::gate_router(Shortlist& shortlist) {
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
