#include "rotation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "matrix.h"

namespace adawidth {
namespace {

// Eight reflections in turn add sum_j amount[j] * v[j] to x, where
//   amount[j] = -2 / |v[j]|^2 * (x . v[j] + sum_{i < j} amount[i] * v[i] . v[j]).
// That is linear in the x . v[i]; this solves for its matrix.
void solve_mixing(const float* vectors, size_t count, size_t dim, ReflectionBlock& block) {
  const auto dot = [&](size_t i, size_t j) {
    const float* v = vectors + i * dim;
    return std::inner_product(v, v + dim, vectors + j * dim, 0.0, std::plus<>(),
                              std::multiplies<double>());
  };
  double mixing[kBlock][kBlock] = {};
  for (size_t j = 0; j < count; ++j) {
    const double squares = dot(j, j);
    if (squares == 0) continue;
    if (!(squares > 1e-6 && squares < 1e6))
      throw std::invalid_argument("a reflection vector has norm " + show(std::sqrt(squares)) +
                                  "; it must be zero or near 1");
    mixing[j][j] = -2 / squares;
    for (size_t earlier = 0; earlier < j; ++earlier) {
      const double weight = mixing[j][j] * dot(earlier, j);
      for (size_t i = 0; i <= earlier; ++i) mixing[i][j] += weight * mixing[i][earlier];
    }
  }
  for (size_t i = 0; i < kBlock; ++i) std::copy_n(mixing[i], kBlock, block.mixing[i]);
}

}  // namespace

Rotation::Rotation(const float* vectors, size_t count, size_t dim) : dim_(dim) {
  if (dim < 1 || dim > kMaxWidth || count > dim)
    throw std::invalid_argument("a rotation needs 1 to 16384 dimensions and no more reflections");
  const auto block_words = [&](size_t start) { return (round_up(dim, kRun) - start) * kBlock / 2; };
  size_t total = 0;
  for (size_t first = 0; first < count; first += kBlock) total += block_words(first / kRun * kRun);
  words_.resize(total);
  uint32_t* words = words_.data();
  for (size_t first = 0; first < count; first += kBlock) {
    ReflectionBlock block{words, first / kRun * kRun, {}};
    const size_t size = std::min(kBlock, count - first);
    for (size_t j = 0; j < size; ++j) {
      for (size_t at = 0; at < dim; ++at) {
        const uint32_t bits = bit_cast<uint32_t>(vectors[(first + j) * dim + at] + 0.0f);
        if (bits & (at < first + j ? ~0u : 0xffffu))
          throw std::invalid_argument("reflection vectors must be triangular and bfloat16");
        if (at < block.start) continue;
        const size_t run = (at - block.start) / kRun, half = kRun / 2;
        words[(run * kBlock + j) * half + at % half] |= at % kRun < half ? bits >> 16 : bits;
      }
    }
    solve_mixing(vectors + first * dim, size, dim, block);
    blocks_.push_back(block);
    words += block_words(block.start);
  }
}

void Rotation::apply(float* x, size_t done, size_t stop, Lookahead lookahead) const {
  const auto blocks_for = [&](size_t width) {
    return std::min(blocks_.size(), round_up(width, kBlock) / kBlock);
  };
  const size_t first = blocks_for(done), last = blocks_for(stop);
  if (first < last)
    kernels().reflect(&blocks_[first], last - first, x, round_up(dim_, kRun), lookahead);
}

}  // namespace adawidth
