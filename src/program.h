// A plan as the ranker runs it: a list of stages. See contract/stages.py for their meaning.
#pragma once

#include <algorithm>
#include <memory>

#include "corpus.h"
#include "router.h"

namespace adawidth {

enum class Source { kSketch, kPrefix, kWhole };
enum class Rule { kBound, kInterval, kMargin, kRoute, kSelect };

struct Stage {
  Source source;
  size_t stop;  // a count of planes or of coordinates
  Rule rule;
  float factor = 1;

  // Whether the result is the same without this stage.
  bool is_optional() const { return rule == Rule::kBound || rule == Rule::kInterval; }
};

struct Program {
  std::vector<Stage> stages;  // the last one selects, and no other does
  std::optional<Router> router = {};

  // A shortlist with fewer or more candidates runs `otherwise` instead.
  size_t fewest = 0, most = SIZE_MAX;
  std::shared_ptr<const Program> otherwise = {};
  // The corpus's last so many rows run `otherwise` too, after the rest and with their threshold.
  size_t newest = 0;

  // Throws std::invalid_argument unless the program can run on these documents.
  void check(const Corpus& corpus) const;

  const Program& for_depth(size_t depth) const {
    return otherwise && (depth < fewest || depth > most) ? *otherwise : *this;
  }

  size_t first_new_row(const Corpus& corpus) const {
    return corpus.size - std::min(newest, corpus.size);
  }

  bool scores_whole_rows() const { return stages.back().source == Source::kWhole; }

  // How many coordinates of every query are needed.
  size_t least_width() const { return scores_whole_rows() ? stages.back().stop : stages[0].stop; }
};

}  // namespace adawidth
