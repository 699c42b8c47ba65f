#include "program.h"

#include <stdexcept>

namespace adawidth {
namespace {

void require(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(std::string("the plan ") + fault + "; fit it again");
}

}  // namespace

void Program::check(const Corpus& corpus) const {
  require(!stages.empty(), "has no stages");
  size_t previous = 0;
  for (const Stage& stage : stages) {
    const bool last = &stage == &stages.back(), gates = !last && stage.rule != Rule::kRoute;
    const size_t limit = stage.source == Source::kSketch ? corpus.planes.size() : corpus.width();
    require((stage.rule == Rule::kSelect) == last, "must end by selecting");
    require(stage.factor >= 0 && stage.factor <= 1e3f, "has a factor outside 0 to 1000");
    if (stage.source == Source::kWhole) {
      require(last && stage.stop == limit, "must score whole rows last, and at their width");
      continue;
    }
    require(stage.source == stages[0].source && stage.stop > previous && stage.stop <= limit,
            "has stages that do not ascend within the documents");
    require(gates ? scores_whole_rows() && !corpus.plain
                  : !scores_whole_rows() && stage.source == Source::kPrefix,
            "has a gate that these documents cannot serve");
    require(stage.rule != Rule::kRoute || (router && previous == 0), "routes without trees");
    previous = stage.stop;
  }
  if (router) router->check();
  require(otherwise || newest == 0, "has no stages for the newest rows");
  if (!otherwise) return;
  require(otherwise->least_width() == least_width() && otherwise->scores_whole_rows(),
          "falls back on other scores");
  otherwise->check(corpus);
}

}  // namespace adawidth
