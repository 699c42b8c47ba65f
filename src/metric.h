#pragma once

namespace adawidth {

// Higher is better under all three: kL2 scores minus the squared distance.
enum class Metric { kInnerProduct, kCosine, kL2 };

}  // namespace adawidth
