#include "encode.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "parallel.h"

namespace adawidth {
namespace {

double nanoseconds_for(const Rotation* rotation, const Matrix& vectors) {
  return (rotation ? rotation->multiply_adds() / 60.0 : 0) + 2.0 * vectors.columns;
}

// Calls use(i, x) with each rotated row i from `begin` to `end`.
template <class Use>
void each_rotated(const Rotation* rotation, const Matrix& vectors, size_t width, size_t begin,
                  size_t end, Use use) {
  const size_t length = round_up(vectors.columns, kRun);
  Aligned<float> values(kRotatedAtOnce * length);
  float* rows[kRotatedAtOnce];
  for (size_t r = 0; r < kRotatedAtOnce; ++r) rows[r] = &values[r * length];
  for (size_t i = begin; i < end; i += kRotatedAtOnce) {
    const size_t count = std::min(kRotatedAtOnce, end - i);
    for (size_t r = 0; r < count; ++r) vectors.read_checked(i + r, rows[r]);
    if (rotation) rotation->apply(rows, count, 0, width);
    for (size_t r = 0; r < count; ++r) use(i + r, rows[r]);
  }
}

// As integers, which order like non-negative floats and let the loop vectorise.
float largest_magnitude(const float* values, size_t count) {
  int32_t largest = 0;
  for (size_t j = 0; j < count; ++j)
    largest = std::max(largest, bit_cast<int32_t>(values[j]) & 0x7fffffff);
  return bit_cast<float>(largest);
}

}  // namespace

void rotate_rows(const Rotation& rotation, const Matrix& vectors, size_t width, size_t threads,
                 float* out) {
  const auto rotate = [&](size_t begin, size_t end) {
    each_rotated(&rotation, vectors, width, begin, end,
                 [&](size_t i, const float* x) { std::copy_n(x, width, out + i * width); });
  };
  parallel_for(vectors.rows, threads, nanoseconds_for(&rotation, vectors), rotate);
}

void encode_rows(const Encoding& encoding, const Matrix& docs, size_t threads,
                 const EncodedRows& out) {
  const RowFormat& format = encoding.format;
  const size_t width = format.width;
  const auto encode = [&](size_t begin, size_t end) {
    Aligned<float> scratch(width + kPlanePadding);
    std::vector<char*> planes(out.planes.size());
    each_rotated(encoding.rotation, docs, width, begin, end, [&](size_t i, float* x) {
      if (const double squares = encoding.normalise ? kernels().sum_squares(x, width) : 0) {
        const double scale = 1 / std::sqrt(squares);
        for (size_t j = 0; j < width; ++j) x[j] = float(x[j] * scale);
      }
      if (const float largest = largest_magnitude(x, width); largest > kLargestHalf)
        throw std::invalid_argument(docs.place(i) + " reaches " + show(largest) +
                                    " once rotated, beyond fp16's 65504; scale the documents down, "
                                    "or use metric='cosine'");
      char *head = out.heads + i * format.head_bytes(),
           *body = out.bodies + i * format.body_bytes();
      format.pack(x, head, body);
      format.unpack(head, body, x);
      out.norms[i] = float(std::sqrt(kernels().sum_squares(x, width)) * (1 + 0x1p-22));
      if (!encoding.sketch) return;
      for (size_t p = 0; p < planes.size(); ++p)
        planes[p] = out.planes[p] + i * encoding.sketch->shape(p).bytes;
      encoding.sketch->encode(x, scratch.data(), planes.data());
    });
  };
  parallel_for(docs.rows, threads, nanoseconds_for(encoding.rotation, docs), encode);
}

}  // namespace adawidth
