// An orthogonal rotation, as a product of Householder reflections applied in one fixed order.
#pragma once

#include "aligned.h"
#include "kernels.h"

namespace adawidth {

class Rotation {
 public:
  // `vectors` is count x dim. Their values must fit fp16, and vector j zero before coordinate
  // j, so that coordinate j is final after reflection j. An all-zero vector reflects nothing.
  Rotation(const float* vectors, size_t count, size_t dim);
  Rotation(const Rotation&) = delete;

  size_t dim() const { return dim_; }
  size_t multiply_adds() const { return 2 * halves_.size(); }

  // Makes coordinates [0, stop) of up to kRotatedAtOnce vectors final, given that [0, done) already
  // are, and returns how many now are. The vectors are zero-padded to a multiple of kRun.
  size_t apply(float* const* vectors, size_t count, size_t done, size_t stop,
               Fetches fetches = {}) const;

 private:
  size_t dim_;
  Aligned<uint16_t> halves_;
  std::vector<ReflectionBlock> blocks_;
};

}  // namespace adawidth
