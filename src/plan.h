// Who goes on after each band.
#pragma once

#include "router.h"

namespace adawidth {

struct Plan {
  enum class Kind {
    kExact,    // candidates whose upper bound reaches the k-th best finished score
    kCascade,  // candidates within factors[stage] of their bound of the k-th best partial sum
    kRouter,   // whole queries; with one width and no trees this is a fixed prefix
  };

  Kind kind = Kind::kExact;
  std::vector<size_t> widths;  // ascending; kExact chooses its own
  std::vector<float> factors;
  Forest forest;
  float price = 0;  // the gain that one more coordinate must bring

  // Throws std::invalid_argument unless the plan can run on rows of this width.
  void check(size_t row_width) const;

  // How many coordinates of every query are needed.
  size_t least_width(size_t row_width) const {
    return kind == Kind::kRouter ? widths[0] : row_width;
  }

  // The width with the most predicted gain net of its price; the narrower one on a tie.
  size_t route(const float* features) const;
};

}  // namespace adawidth
