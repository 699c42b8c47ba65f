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
  const size_t length = round_up(dim, kRun);
  const auto block_size = [&](size_t first) { return (length - first / kRun * kRun) * kBlock; };
  size_t total = 0;
  for (size_t first = 0; first < count; first += kBlock) total += block_size(first);
  halves_.resize(total);
  char* halves = reinterpret_cast<char*>(halves_.data());
  for (size_t first = 0; first < count; halves += 2 * block_size(first), first += kBlock) {
    ReflectionBlock block{halves, first / kRun * kRun, {}};
    const size_t size = std::min(kBlock, count - first);
    for (size_t j = 0; j < size; ++j) {
      const float* vector = vectors + (first + j) * dim;
      bool valid = std::all_of(vector, vector + first + j, [](float value) { return value == 0; });
      for (size_t run = block.start; run < dim; run += kRun) {
        const size_t values = std::min(kRun, dim - run);
        char* packed = halves + 2 * ((run - block.start) * kBlock + j * kRun);
        float unpacked[kRun];
        kernels().narrow(vector + run, values, packed);
        kernels().widen(packed, values, unpacked);
        valid &= std::equal(unpacked, unpacked + values, vector + run);
      }
      if (!valid) throw std::invalid_argument("reflection vectors must be triangular and fit fp16");
    }
    solve_mixing(vectors + first * dim, size, dim, block);
    blocks_.push_back(block);
  }
}

size_t Rotation::apply(float* const* vectors, size_t count, size_t done, size_t stop,
                       Fetches fetches) const {
  const auto blocks_for = [&](size_t width) {
    return std::min(blocks_.size(), round_up(width, kBlock) / kBlock);
  };
  const size_t first = blocks_for(done), last = blocks_for(stop), length = round_up(dim_, kRun);
  if (first < last)
    kernels().reflect(&blocks_[first], last - first, vectors, count, length, fetches);
  return last == blocks_.size() ? dim_ : last * kBlock;
}

}  // namespace adawidth
