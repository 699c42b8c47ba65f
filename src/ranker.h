// Takes one query's shortlist through a program: read a stage, apply its rule, and go on.
#pragma once

#include "shortlist.h"
#include "topk.h"

namespace adawidth {

// Relevant rows tend to gain about this share of their bound on the tail.
constexpr float kLikelyGain = 0.1f;

class Ranker {
 public:
  // Fill this, then call `start`.
  Shortlist& shortlist() { return shortlist_; }

  // `query` must outlive the ranking, and be rotated to program.least_width() before a step. Rows
  // that score below `floor` are of no use. The stages before `first_stage` are left out.
  void start(const Corpus& corpus, const Program& program, Query& query, size_t k, Trace* trace,
             float floor = kNoScore, size_t first_stage = 0);

  // As `start`, for a caller's shortlist, which the program may leave to `otherwise` in whole or in
  // part. Returns whether it leaves it all.
  bool start_whole_list(const Corpus& corpus, const Program& program, Query& query, size_t k,
                        Trace* trace);

  // Does one round of reads, and returns whether there is another.
  bool step() { return step_in_stage() || turn_to_newest(); }
  // Appends where the first round will read its first rows, if those are planes in memory.
  void list_first_reads(std::vector<const char*>& lines) const {
    shortlist_.list_reads(stage(), lines);
  }
  // Starts fetching for the next round. Rankers that take turns thus overlap their waits.
  void expect();

  void finish() {
    while (step()) continue;
  }

  const TopK& best() const { return best_; }

 private:
  const Stage& stage() const { return program_->stages[stage_]; }
  bool go_to(size_t stage);
  bool step_in_stage();
  bool turn_to_newest();
  bool choose_leaders();
  void keep_above(float floor);
  float kth_best(const float* values);
  bool route();
  void select();

  const Corpus* corpus_ = nullptr;
  const Program* program_ = nullptr;
  Query* query_ = nullptr;
  Trace* trace_ = nullptr;
  size_t k_ = 0, stage_ = 0, routed_width_ = 0;
  Gate gate_ = {};
  Shortlist shortlist_;
  Shortlist leaders_;  // set aside to be finished before the stage's gate
  bool has_leaders_ = false;
  std::vector<uint32_t> newest_;  // set aside until the others are ranked
  TopK best_, estimates_;
};

}  // namespace adawidth
