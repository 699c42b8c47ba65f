// Ranks one query. Every plan is the same loop: add a band, then gate.
#pragma once

#include "plan.h"
#include "shortlist.h"
#include "topk.h"

namespace adawidth {

class Ranker {
 public:
  // `query` must outlive the ranking, and be rotated to plan.least_width.
  void start(const Corpus& corpus, const Plan& plan, size_t k, Query& query, Trace* trace);

  // Folds a shortlist into best(). It may be called again with more rows, but not under a router.
  void rank(Shortlist& shortlist);

  // Whether the plan gates on the sketch's first band, and if so how, given the rows seen so far.
  bool gates_at_first_band() const;
  Gate first_gate();

  Query& query() { return *query_; }
  const TopK& best() const { return best_; }

 private:
  // The coordinate where the next band ends, or 0 when it is time to finish.
  size_t next_stop(const Shortlist& shortlist) const;
  void add_band(Shortlist& shortlist, size_t stop);
  float tail_weight(size_t start);
  Gate gate(size_t stage, float error_weight, float tail_weight) const;
  void route(Shortlist& shortlist);
  void finish_leaders(Shortlist& shortlist);
  void finish(Shortlist& shortlist);

  const Corpus* corpus_ = nullptr;
  const Plan* plan_ = nullptr;
  Trace* trace_ = nullptr;
  size_t k_ = 0;
  Query* query_ = nullptr;
  bool use_sketch_ = false;

  size_t stage_ = 0, width_ = 0, routed_width_ = 0, before_gate_ = 0;
  // A score is at most sum + error_weight_ * error + tail_weight_ * tail.
  float error_weight_ = 0, tail_weight_ = 0;

  TopK best_, leaders_;
  std::vector<TopK> best_partials_;  // a cascade's, by stage
  Shortlist finishing_;
};

}  // namespace adawidth
