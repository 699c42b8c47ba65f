// The entry points: a batch of queries, spread over threads.
#pragma once

#include <functional>

#include "corpus.h"
#include "plan.h"
#include "trace.h"

namespace adawidth {

struct Batch {
  Matrix queries;
  bool prepared = false;  // already rotated and cut to the corpus's width
  Matrix candidates;      // int64, one row for each query
  bool skip_missing = false;
  size_t threads = 0;
};

struct Ranking {
  size_t k;
  float* scores;  // queries x k
  int64_t* rows;
  std::function<void(size_t, Trace&)> explain = {};  // if set, is told what each query read
};

void rerank(const Corpus& corpus, const Plan& plan, const Batch& batch, const Ranking& out);

// Ranks every row, or if batch.candidates has a row, those of its ids that the corpus holds.
void search(const Corpus& corpus, const Plan& plan, const Batch& batch, const Ranking& out);

// sums: the shape of the candidates, with -inf for padding.
void score(const Corpus& corpus, const Batch& batch, size_t start, size_t stop, float* sums);

}  // namespace adawidth
