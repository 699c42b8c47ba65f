// The entry points that rank a whole corpus.
#pragma once

#include <algorithm>

#include "batch.h"

namespace adawidth {

// The rows that a search may return, less those that were removed.
struct Filter {
  const int64_t* allowed = nullptr;  // ascending and distinct; null for every row
  size_t allowed_count = 0;
  Matrix excluded = {};    // int64, with a row for each query, or no rows at all
  size_t stop = SIZE_MAX;  // where the rows end, if every row is allowed
};

// How many rows a query may keep from a first gate with a margin.
inline size_t pool_limit(size_t k) { return std::max<size_t>(1 << 14, 64 * k); }

void search(const Corpus& corpus, const Program& program, const Batch& batch, const Filter& filter,
            const Ranking& out);

// Each query's k best rows by the sums of the program's first stage, which must have a margin.
void search_estimates(const Corpus& corpus, const Program& program, const Batch& batch,
                      const Filter& filter, const Ranking& out);

// Each query's rows that score at least `floor`, best first.
// Throws std::length_error once there are more than `limit` in all.
std::vector<std::vector<Hit>> range_search(const Corpus& corpus, const Program& program,
                                           const Batch& batch, const Filter& filter, float floor,
                                           size_t limit);

}  // namespace adawidth
