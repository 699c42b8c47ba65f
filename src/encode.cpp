#include "encode.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "parallel.h"

namespace adawidth {
namespace {

constexpr float kLargestHalf = 65504;

float norm_above(double squares) { return float(std::sqrt(squares) * (1 + 0x1p-22)); }

// Calls use(i, x) with the rotated row i.
template <class Use>
void each_rotated(const Rotation& rotation, const Matrix& vectors, size_t width, size_t threads,
                  Use use) {
  const double nanoseconds = rotation.multiply_adds() / 40.0 + vectors.columns;
  parallel_for(vectors.rows, threads, nanoseconds, [&](size_t begin, size_t end) {
    const size_t length = round_up(rotation.dim(), kRun);
    Aligned<float> values(2 * length);
    float* const pair[] = {&values[0], &values[length]};
    for (size_t i = begin; i < end; i += 2) {
      const size_t count = std::min<size_t>(2, end - i);
      for (size_t r = 0; r < count; ++r) vectors.read_checked(i + r, pair[r]);
      rotation.apply(pair, count, 0, width);
      for (size_t r = 0; r < count; ++r) use(i + r, pair[r]);
    }
  });
}

// As integers, which order like non-negative floats and let the loop vectorise.
float largest_magnitude(const float* values, size_t count) {
  int32_t largest = 0;
  for (size_t j = 0; j < count; ++j)
    largest = std::max(largest, bit_cast<int32_t>(values[j]) & 0x7fffffff);
  return bit_cast<float>(largest);
}

void write_band(const float* scaled, double tail_squares, char* band) {
  const uint32_t step = bfloat_above(largest_magnitude(scaled, kBandCodes) / 127);
  const float per_step = step ? 1 / bit_cast<float>(step << 16) : 0;
  for (size_t j = 0; j < kBandCodes; ++j)  // adding 1.5 * 2^23 rounds into the low bits
    band[j] = char(bit_cast<uint32_t>(scaled[j] * per_step + 0x1.8p23f));
  store<uint32_t>(band + kBandCodes, step | bfloat_above(norm_above(tail_squares)) << 16);
}

}  // namespace

void rotate_rows(const Rotation& rotation, const Matrix& vectors, size_t width, size_t threads,
                 float* out) {
  each_rotated(rotation, vectors, width, threads,
               [&](size_t i, const float* x) { std::copy_n(x, width, out + i * width); });
}

void encode_rows(const Rotation& rotation, const Matrix& docs, size_t width, bool normalise,
                 size_t threads, char* halves, float* norms) {
  const Kernels& isa = kernels();
  each_rotated(rotation, docs, width, threads, [&](size_t i, float* x) {
    if (const double squares = normalise ? isa.sum_squares(x, width) : 0) {
      const double scale = 1 / std::sqrt(squares);
      for (size_t j = 0; j < width; ++j) x[j] = float(x[j] * scale);
    }
    if (const float largest = largest_magnitude(x, width); largest > kLargestHalf)
      throw std::invalid_argument(docs.place(i) + " reaches " + show(largest) +
                                  " once rotated, beyond fp16's 65504; scale the documents down, "
                                  "or use metric='cosine'");
    char* row = halves + 2 * i * width;
    isa.narrow(x, width, row);
    isa.widen(row, width, x);
    norms[i] = norm_above(isa.sum_squares(x, width));
  });
}

size_t sketch_bands(size_t width) {
  const size_t budget = width * 11 / 10;  // bytes, of which the row's norm takes 4
  const size_t affordable = budget > 8 ? (budget - 8) / kBandBytes : 0;
  return std::min(affordable, round_up(width, kBandCodes) / kBandCodes);
}

void check_scales(const float* scales, size_t width) {
  for (size_t j = 0; j < width; ++j)
    if (!(scales[j] >= kMinScale && scales[j] <= 1))
      throw std::invalid_argument("the sketch's scale " + std::to_string(j) + " is " +
                                  show(scales[j]) + "; it must be from 2**-12 to 1");
}

void sketch_rows(const Matrix& halves, const float* scales, size_t threads, char* head,
                 char* rest) {
  const size_t width = halves.columns, bands = sketch_bands(width), covered = bands * kBandCodes;
  check_scales(scales, width);
  const Kernels& isa = kernels();
  parallel_for(halves.rows, threads, width, [&](size_t begin, size_t end) {
    Aligned<float> x(std::max(width, covered)), scaled(x.size());
    for (size_t i = begin; i < end; ++i) {
      halves.read_checked(i, x.data());
      for (size_t j = 0; j < width; ++j) scaled[j] = x[j] / scales[j];
      double tail = isa.sum_squares(x.data() + covered, x.size() - covered);
      for (size_t b = bands; b-- > 0;) {
        char* band = b ? rest + (i * (bands - 1) + b - 1) * kBandBytes : head + i * kBandBytes;
        write_band(&scaled[b * kBandCodes], tail, band);
        tail += isa.sum_squares(&x[b * kBandCodes], kBandCodes);
      }
    }
  });
}

}  // namespace adawidth
