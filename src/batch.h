// What the entry points share: a batch of queries, and where its results go.
#pragma once

#include <functional>
#include <memory>

#include "program.h"
#include "query.h"
#include "topk.h"
#include "trace.h"

namespace adawidth {

struct Batch {
  Matrix queries;
  bool prepared = false;  // already rotated and cut to the corpus's width
  size_t threads = 0;

  // Throws std::invalid_argument unless the queries fit the corpus.
  void check(const Corpus& corpus) const;

  // Loads up to kRotatedAtOnce queries from `first` on, ready for `program`.
  void load(const Corpus& corpus, const Program& program, size_t first, size_t count,
            Query* const* out, Fetches fetches = {}) const;
};

struct Ranking {
  size_t k;
  float* scores;  // queries x k
  int64_t* rows;

  // Fills the places of one query, with padding after its hits.
  void write(size_t query, const TopK& best) const;
};

// Calls use(scratch) with an object that each thread keeps, so that a small call allocates nothing.
// A `large` job gets one of its own, and so does a call made by a signal handler inside another.
template <class Scratch, class Use>
void with_scratch(bool large, Use use) {
  thread_local std::unique_ptr<Scratch> kept;
  std::unique_ptr<Scratch> scratch = large || !kept ? std::make_unique<Scratch>() : std::move(kept);
  use(*scratch);
  if (!large) kept = std::move(scratch);
}

}  // namespace adawidth
