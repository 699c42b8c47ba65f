#include "sketch.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "matrix.h"

namespace adawidth {
namespace {

// Covers squares that underflow fp32.
constexpr float kLeastNorm = 1e-15f;

// Covers the rounding of an fp32 sum of squares.
constexpr float kNormMargin = 1.0003f;

void check(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(std::string("the sketch has ") + fault);
}

// change(value) for each of `values`, then zeros up to `size`.
template <class Change>
Aligned<float> padded(const std::vector<float>& values, size_t size, Change change) {
  Aligned<float> result(size);
  std::transform(values.begin(), values.end(), result.begin(), change);
  return result;
}

bool are_scales(const std::vector<float>& values) {
  const auto fits = [](float value) { return value >= kLeastScale && value <= 1; };
  return std::all_of(values.begin(), values.end(), fits);
}

float weighted_norm(const float* values, const Aligned<float>& squared_weights) {
  const float squares =
      kernels().sum_triples(values, values, squared_weights.data(), squared_weights.size());
  return std::sqrt(squares) * kNormMargin + kLeastNorm;
}

}  // namespace

Plane::Plane(PlaneShape shape, size_t start, const std::vector<float>& scales, size_t width)
    : shape_(shape), start_(start), stop_(start + scales.size()) {
  check(shape.bits == 2 || shape.bits == 4, "codes of neither 2 nor 4 bits");
  check(shape.bytes && shape.bytes % kUnitBytes == 0 && shape.bytes <= kMaxPlaneBytes,
        "a plane of an unknown size");
  check(start < stop_ && stop_ <= width && scales.size() <= shape.capacity(),
        "a plane that does not fit the rows");
  check(are_scales(scales), "a scale outside 2**-12 to 1");
  scales_ = padded(scales, shape.slots(), [](float scale) { return scale; });
  inverse_scales_ = padded(scales, shape.slots(), [](float scale) { return 1 / scale; });
}

float Plane::encode(float* left, char* codes) const {
  return kernels().encode_plane(shape_, scales_.data(), inverse_scales_.data(), left + start_,
                                codes);
}

void Plane::quantise(const float* query, float rounding, QueryPlane& out) const {
  kernels().quantise_plane(shape_, query + start_, scales_.data(), rounding, out);
}

PlaneShape Sketch::shape_of(size_t plane, size_t bytes, size_t bits, Metric metric) {
  const bool opens = plane < 2;
  return {bytes, bits, opens, opens && metric == Metric::kL2};
}

Sketch::Sketch(Metric metric, const std::vector<float>& mean,
               const std::vector<PlaneLayout>& layouts)
    : metric_(metric), width_(mean.size()) {
  check(width_ <= kMaxWidth && layouts.size() >= 2, "too many coordinates or too few planes");
  check(std::all_of(mean.begin(), mean.end(), [](float value) { return std::abs(value) < 1e5f; }),
        "a mean beyond fp16");
  const size_t length = round_up(width_, kRun);
  mean_ = padded(mean, length, [](float value) { return value; });
  mean_norm_ = float(std::sqrt(kernels().sum_squares(mean.data(), width_)));
  ones_.assign(length, 1);
  for (const auto& [bytes, bits, start, scales, weights] : layouts) {
    planes_.emplace_back(shape_of(planes(), bytes, bits, metric), start, scales, width_);
    const Plane& plane = planes_.back();
    reaches_.push_back(std::max(plane.stop(), plane.shape().opens ? 0 : reaches_.back()));
    check(weights.size() == width_ && are_scales(weights), "a weight outside 2**-12 to 1");
    squared_weights_.push_back(padded(weights, length, [](float w) { return w * w; }));
    inverse_squared_weights_.push_back(
        padded(weights, length, [](float w) { return 1 / (w * w); }));
  }
}

void Sketch::encode(const float* row, float* left, char* const* out) const {
  for (size_t p = 0; p < planes(); ++p) {
    const PlaneShape& shape = planes_[p].shape();
    for (size_t j = 0; shape.opens && j < width_; ++j) left[j] = row[j] - mean_[j];
    const float bias = shape.has_bias ? float(-kernels().sum_squares(left, width_)) : 0;
    const float step = planes_[p].encode(left, out[p]);
    const uint32_t tail = bfloat_above(weighted_norm(left, inverse_squared_weights_[p]));
    if (shape.has_bias) store(out[p] + shape.bytes - 8, bias);
    store<uint32_t>(out[p] + shape.bytes - 4, bfloat_above(step) | tail << 16);
  }
}

// With y the centred row, a score is query . mean + query . y; or under L2, with c the centred
// query, -|c|^2 - |y|^2 + 2c . y, where -|y|^2 is the row's bias.
void SketchQuery::start(const Sketch& sketch, const float* query, double norm, float rounding) {
  sketch_ = &sketch;
  rounding_ = rounding;
  const size_t width = sketch.width(), length = sketch.mean_.size();
  make_room(values_, width + kPlanePadding);
  float* values = values_.data();
  std::fill_n(values + width, kPlanePadding, 0);
  const float* mean = sketch.mean_.data();
  const bool by_distance = sketch.metric_ == Metric::kL2;
  if (by_distance) {
    for (size_t j = 0; j < width; ++j) values[j] = 2 * (query[j] - mean[j]);
    norm = std::sqrt(kernels().sum_squares(values, width));
    query = values;
  }
  // A power of two takes the query near length 1, where its squares fit fp32.
  size_ = std::ldexp(1.0f, std::ilogb(std::max(norm, 0x1p-60)));
  const float per_size = 1 / size_;
  for (size_t j = 0; j < width; ++j) values[j] = query[j] * per_size;
  if (by_distance) {
    base_ = float(-norm * norm / 4);
    base_error_ = -2 * rounding * base_;
  } else {
    base_ = kernels().sum_triples(values, mean, sketch.ones_.data(), length) * size_;
    base_error_ = 2 * rounding * float(norm) * sketch.mean_norm_;
  }
  size_t slots = 0;
  for (size_t p = 0; p < sketch.planes(); ++p) slots += sketch.shape(p).slots();
  make_room(weights_, 2 * slots);
  weights_used_ = 0;
  planes_.assign(sketch.planes(), QueryPlane{});
}

void SketchQuery::quantise(size_t index) {
  const PlaneShape& shape = sketch_->shape(index);
  QueryPlane& plane = planes_[index];
  plane.high = &weights_[weights_used_];
  plane.low = plane.high + shape.slots();
  weights_used_ += 2 * shape.slots();
  sketch_->planes_[index].quantise(values_.data(), rounding_, plane);
  plane.unit *= size_;
  plane.error *= size_;
  plane.scan_error *= size_;
  plane.tail_weight =
      weighted_norm(values_.data(), sketch_->squared_weights_[index]) * (1 + rounding_) * size_;
  plane.base = base_;
  plane.base_error = base_error_;
  plane.bias_error = 2 * rounding_;
}

}  // namespace adawidth
