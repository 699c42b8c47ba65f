// The entry points that take a shortlist for each query.
#pragma once

#include "batch.h"

namespace adawidth {

struct Candidates {
  Matrix rows;  // int64, with a row for each query
  bool skip_missing = false;
};

// Is told what a query read, and whether its program gave way to its fallback.
using Explainer = std::function<void(size_t query, Trace& trace, bool fell_back)>;

void rerank(const Corpus& corpus, const Program& program, const Batch& batch,
            const Candidates& candidates, const Ranking& out, const Explainer& explain = {});

// sums: the shape of the candidates, with -inf for padding.
void score(const Corpus& corpus, const Batch& batch, const Candidates& candidates, size_t start,
           size_t stop, float* sums);

// What each gating stage of `program` would know of every candidate, if none were dropped: its sum,
// and the bound that a margin scales. Both are stages x queries x candidates, with -inf for
// padding.
void estimate(const Corpus& corpus, const Program& program, const Batch& batch,
              const Candidates& candidates, float* sums, float* bounds);

}  // namespace adawidth
