// An orthogonal rotation, as a product of Householder reflections applied in one fixed order.
#pragma once

#include "aligned.h"
#include "kernels.h"

namespace adawidth {

class Rotation {
 public:
  // `vectors` is count x dim. Their values must be bfloat16, and vector j zero before coordinate
  // j, so that coordinate j is final after reflection j. An all-zero vector reflects nothing.
  Rotation(const float* vectors, size_t count, size_t dim);
  Rotation(const Rotation&) = delete;

  size_t dim() const { return dim_; }
  size_t multiply_adds() const { return 4 * words_.size(); }

  // Makes x[:stop] final, given that x[:done] already is. x is zero-padded to a multiple of kRun.
  void apply(float* x, size_t done, size_t stop, Lookahead lookahead = {}) const;

 private:
  size_t dim_;
  Aligned<uint32_t> words_;
  std::vector<ReflectionBlock> blocks_;
};

}  // namespace adawidth
