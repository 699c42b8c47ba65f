#include "plan.h"

#include <stdexcept>
#include <string>

namespace adawidth {

void Plan::check(size_t row_width) const {
  size_t previous = 0;
  for (size_t width : widths) {
    if (width <= previous || width > row_width)
      throw std::invalid_argument("the plan's width=" + std::to_string(width) +
                                  " does not fit the documents' " + std::to_string(row_width) +
                                  " dimensions; use ascending widths from 1 to " +
                                  std::to_string(row_width));
    previous = width;
  }
  if (kind == Kind::kCascade && factors.size() != widths.size())
    throw std::invalid_argument("a cascade needs one factor for each width");
  for (float factor : factors)
    if (!(factor >= 0 && factor <= 1e3f))
      throw std::invalid_argument("a cascade's factors must be from 0 to 1000");
  if (kind == Kind::kRouter && forest.outputs + 1 != widths.size())
    throw std::invalid_argument("a router needs trees for each width after the first");
}

size_t Plan::route(const float* features) const {
  size_t chosen = widths[0];
  float best = 0;
  for (size_t wider = 1; wider < widths.size(); ++wider) {
    const float net = forest.predict(wider - 1, features) - price * (widths[wider] - widths[0]);
    if (net > best) best = net, chosen = widths[wider];
  }
  return chosen;
}

}  // namespace adawidth
