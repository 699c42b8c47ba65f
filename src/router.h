// Decides from the first ranking how far to widen a query.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace adawidth {

constexpr size_t kRouterDepth = 20;  // the features look at this many of the best scores
constexpr size_t kFeatures = 18;
constexpr size_t kEntropyDepth = 10;
constexpr float kEntropySharpness = 4;

// All features but the last are linear in the best scores: row f of this holds their weights.
using FeatureWeights = float[kFeatures - 1][kRouterDepth];
const FeatureWeights& feature_weights();

// `best` is in descending order. A list shorter than kRouterDepth repeats its last score.
// The last feature is the entropy of softmax(kEntropySharpness * best[:10] / (best[0] - best[19])).
void router_features(const float* best, size_t count, float* features);

// For each wider width, a sum of complete binary trees. Node n's children are 2n + 1, taken when
// feature <= threshold, and 2n + 2.
struct Forest {
  size_t outputs = 0, trees = 0, depth = 0;
  std::vector<uint8_t> features;  // outputs x trees x (2^depth - 1)
  std::vector<float> thresholds;  // the same
  std::vector<float> leaves;      // outputs x trees x 2^depth

  void check() const;
  float predict(size_t output, const float* query_features) const;
};

struct Router {
  std::vector<size_t> widths;  // ascending
  Forest forest;
  float price;  // the gain that one more coordinate must bring

  void check() const;

  // The width with the most predicted gain net of its price; the narrower one on a tie.
  size_t route(const float* features) const;
};

}  // namespace adawidth
