// The sketch: a few bits of each row, in planes (plane.h) that bound its score ever more tightly.
//
// Plane 0, the scout, stands alone. Planes 1 and later form a chain, each adding to the sums of
// those before it. After any plane, with r what is left of the row and w that plane's weights,
//
//   |score - sum| <= error + |query * w| * |r / w|
//
// by Cauchy-Schwarz. That holds for any mean, scales and weights; fitted ones make it tight.
#pragma once

#include "aligned.h"
#include "kernels.h"
#include "metric.h"

namespace adawidth {

// Scales and weights must lie in [kLeastScale, 1].
constexpr float kLeastScale = 0x1p-12f;

// A vector that planes are read from or written to has this many zeros after its values.
constexpr size_t kPlanePadding = 4 * kMaxPlaneBytes;

class Plane {
 public:
  // Codes `scales.size()` coordinates from `start` on. Throws std::invalid_argument.
  Plane(PlaneShape shape, size_t start, const std::vector<float>& scales, size_t width);

  const PlaneShape& shape() const { return shape_; }
  size_t stop() const { return stop_; }

  // Writes a row's codes, takes what they stand for out of `left`, and returns their step.
  float encode(float* left, char* codes) const;
  void quantise(const float* query, float rounding, QueryPlane& out) const;

 private:
  PlaneShape shape_;
  size_t start_, stop_;
  Aligned<float> scales_, inverse_scales_;
};

class Sketch {
 public:
  struct PlaneLayout {
    size_t bytes, bits, start;
    std::vector<float> scales, weights;
  };
  static PlaneShape shape_of(size_t plane, size_t bytes, size_t bits, Metric metric);

  // Throws std::invalid_argument unless the parts fit together.
  Sketch(Metric metric, const std::vector<float>& mean, const std::vector<PlaneLayout>& layouts);

  size_t width() const { return width_; }
  size_t planes() const { return planes_.size(); }
  const PlaneShape& shape(size_t plane) const { return planes_[plane].shape(); }
  // The last coordinate that a plane and those that it adds to have reached.
  size_t reach(size_t plane) const { return reaches_[plane]; }

  // Writes one row's bytes of each plane. `scratch` has room for width + kPlanePadding zeros.
  void encode(const float* row, float* scratch, char* const* out) const;

 private:
  friend class SketchQuery;

  Metric metric_;
  size_t width_;
  Aligned<float> mean_, ones_;
  float mean_norm_;
  std::vector<Plane> planes_;
  std::vector<size_t> reaches_;
  std::vector<Aligned<float>> squared_weights_, inverse_squared_weights_;
};

// One query's side of the sketch. Each plane is quantised when it is first asked for.
class SketchQuery {
 public:
  // `rounding` is the relative error to allow for in an fp32 sum of a row's products.
  void start(const Sketch& sketch, const float* query, double norm, float rounding);

  const QueryPlane& plane(size_t index) {
    if (!planes_[index].high) quantise(index);
    return planes_[index];
  }

 private:
  void quantise(size_t index);

  const Sketch* sketch_ = nullptr;
  float rounding_ = 0, size_ = 0, base_ = 0, base_error_ = 0;
  Aligned<float> values_;  // what multiplies the centred row, over size_
  Aligned<int8_t> weights_;
  size_t weights_used_ = 0;
  std::vector<QueryPlane> planes_;
};

}  // namespace adawidth
