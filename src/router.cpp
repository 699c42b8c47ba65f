#include "router.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace adawidth {
namespace {

// The mean of the scores ranked [from, to), less that of [less_from, less_to).
struct Contrast {
  size_t from, to, less_from = 0, less_to = 0;
};

constexpr Contrast kContrasts[kFeatures - 1] = {
    {0, 1},        {1, 2},          {4, 5},           {9, 10},       {19, 20},      // levels
    {0, 10},       {0, 1, 1, 2},    {0, 1, 2, 3},     {1, 2, 2, 3},  {2, 3, 4, 5},  // gaps
    {4, 5, 9, 10}, {9, 10, 10, 11}, {10, 11, 19, 20}, {0, 1, 9, 10}, {0, 1, 19, 20},
    {0, 1, 1, 10}, {0, 10, 10, 20},
};

struct Weights {
  FeatureWeights by_feature = {};
  float by_rank[kRouterDepth][kFeatures + 2] = {};  // transposed and padded, to vectorise
  constexpr Weights() {
    for (size_t f = 0; f < kFeatures - 1; ++f) {
      const Contrast& c = kContrasts[f];
      for (size_t r = c.from; r < c.to; ++r) by_feature[f][r] += 1.0f / (c.to - c.from);
      for (size_t r = c.less_from; r < c.less_to; ++r)
        by_feature[f][r] -= 1.0f / (c.less_to - c.less_from);
      for (size_t r = 0; r < kRouterDepth; ++r) by_rank[r][f] = by_feature[f][r];
    }
  }
};
constexpr Weights kWeights;

}  // namespace

const FeatureWeights& feature_weights() { return kWeights.by_feature; }

void router_features(const float* best, size_t count, float* features) {
  float scores[kRouterDepth], sums[kFeatures + 2] = {};
  for (size_t r = 0; r < kRouterDepth; ++r) {
    scores[r] = count ? best[std::min(r, count - 1)] : 0;
    for (size_t f = 0; f < kFeatures + 2; ++f) sums[f] += kWeights.by_rank[r][f] * scores[r];
  }
  std::copy_n(sums, kFeatures - 1, features);
  const float per_score =
      kEntropySharpness / std::max(scores[0] - scores[kRouterDepth - 1], 1e-30f);
  float total = 0, weighted = 0;
  for (size_t r = 0; r < kEntropyDepth; ++r) {
    const float logit = (scores[r] - scores[0]) * per_score, weight = std::exp(logit);
    total += weight;
    weighted += weight * logit;
  }
  features[kFeatures - 1] = std::log(total) - weighted / total;
}

void Forest::check() const {
  const size_t splits = leaves.size() - outputs * trees;
  if (depth > 16 || leaves.size() != outputs * trees << depth || features.size() != splits ||
      thresholds.size() != splits)
    throw std::invalid_argument("the router's trees are not complete binary trees of one depth");
  for (uint8_t feature : features)
    if (feature >= kFeatures)
      throw std::invalid_argument("the router splits on an unknown feature");
}

float Forest::predict(size_t output, const float* query_features) const {
  constexpr size_t kWalks = 8;  // independent walks hide each other's latency
  const size_t splits = (size_t{1} << depth) - 1, end = (output + 1) * trees;
  float total = 0;
  for (size_t first = output * trees; first < end; first += kWalks) {
    const size_t count = std::min(kWalks, end - first);
    size_t nodes[kWalks] = {};
    for (size_t level = 0; level < depth; ++level) {
      for (size_t t = 0; t < count; ++t) {
        const size_t at = (first + t) * splits + nodes[t];
        nodes[t] = 2 * nodes[t] + 1 + (query_features[features[at]] > thresholds[at]);
      }
    }
    for (size_t t = 0; t < count; ++t)
      total += leaves[(first + t) * (splits + 1) + nodes[t] - splits];
  }
  return total;
}

void Router::check() const {
  if (forest.outputs + 1 != widths.size() || !std::is_sorted(widths.begin(), widths.end()))
    throw std::invalid_argument("a router needs ascending widths, and trees for all but the first");
}

size_t Router::route(const float* features) const {
  size_t chosen = widths[0];
  float best = 0;
  for (size_t wider = 1; wider < widths.size(); ++wider) {
    const float net = forest.predict(wider - 1, features) - price * (widths[wider] - widths[0]);
    if (net > best) {
      best = net;
      chosen = widths[wider];
    }
  }
  return chosen;
}

}  // namespace adawidth
