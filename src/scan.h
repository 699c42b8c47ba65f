// Takes a tile of queries through one chunk of rows, while the chunk is in the cache.
#pragma once

#include "ranker.h"

namespace adawidth {

class Scan {
 public:
  // Folds `chunk` into each ranker's best.
  void rank(const Corpus& corpus, Shortlist& chunk, Ranker* rankers, size_t count);

 private:
  void score_first_band(Shortlist& chunk, Ranker* rankers, size_t count);
  Partials partials(size_t slot);

  size_t room_ = 0;
  Aligned<float> values_;  // the chunk's partials for kTogether queries
  Shortlist survivors_;
};

}  // namespace adawidth
