// Hands out a range of queries, rotated. It works one pair ahead, a slice at a time, whenever the
// current query is about to wait for memory.
#pragma once

#include "query.h"

namespace adawidth {

class QueryQueue {
 public:
  // Queries [begin, end) will each be needed up to coordinate `width`.
  void start(const Corpus& corpus, const Matrix& queries, bool prepared, size_t begin, size_t end,
             size_t width);

  // The next query, valid until the one after. Its rotation may be unfinished: see complete().
  Query& next();

  // Finishes the current query's rotation, fetching `band` meanwhile. True if any was left.
  bool complete(Lookahead band);

  // Rotates later queries for about as long as `band` takes to fetch.
  void work_while_fetching(Lookahead band);

 private:
  struct Pair {
    Query queries[2];
    size_t count = 0;
  };
  void load(Pair& pair);

  const Corpus* corpus_ = nullptr;
  const Matrix* queries_ = nullptr;
  bool prepared_ = false;
  size_t loaded_ = 0, end_ = 0, width_ = 0, taken_ = 0, current_ = 0;
  Pair pairs_[2];
};

}  // namespace adawidth
