// Loops over one plane of the sketch (plane.h): coding a row, coding a query, and multiplying them.
// Rows are transposed as they are read, so each lane is a row and nothing is summed across lanes.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

constexpr size_t kUnitWords = kUnitBytes / 4;
constexpr size_t kLinesAhead = 80;  // of scattered rows, which keeps the memory system full

// words[w] gets word w of each of kLanes rows, where row_at(r) points to 32 bytes of row r.
template <class RowAt>
inline void load_unit(RowAt row_at, Words* words) {
  Words quads[2][4];
#pragma GCC unroll 4
  for (size_t r = 0; r < 4; ++r) load_quads(row_at, r, quads[0][r], quads[1][r]);
#pragma GCC unroll 2
  for (size_t half = 0; half < 2; ++half) {
    const Words* rows = quads[half];
    const Words even_low = zip_low(rows[0], rows[2]), even_high = zip_high(rows[0], rows[2]);
    const Words odd_low = zip_low(rows[1], rows[3]), odd_high = zip_high(rows[1], rows[3]);
    words[4 * half] = zip_low(even_low, odd_low);
    words[4 * half + 1] = zip_high(even_low, odd_low);
    words[4 * half + 2] = zip_low(even_high, odd_high);
    words[4 * half + 3] = zip_high(even_high, odd_high);
  }
#pragma GCC unroll 4
  for (size_t w = 0; w < 4; ++w) order_lanes(words[w], words[w + 4]);
}

template <size_t kBits>
constexpr uint32_t kCodeMask = ((1u << kBits) - 1) * 0x01010101u;

inline Floats steps_of(Words last_word) { return Floats(last_word << 16); }
inline Floats tails_of(Words last_word) { return Floats(last_word & 0xffff0000); }

// Sums of kLanes rows' codes times weights. Each group of a word has a sum of its own, which is
// shifted down at the end, so that the codes need not be.
template <size_t kBits>
class CodeSums {
 public:
  // At most kNarrowSteps times before a `take`.
  void add(Words word, const int8_t* weights) {
#pragma GCC unroll 4
    for (size_t group = 0; group < kGroups; ++group) {
      const Words codes = word >> (group * kBits - place(group)) & kCodeMask<kBits> << place(group);
      sums_[group] = add_products(sums_[group], codes, weights + 4 * group);
    }
  }

  Ints take() {
    Ints total{};
#pragma GCC unroll 4
    for (size_t group = 0; group < kGroups; ++group) {
      total += widened(sums_[group]) >> place(group);
      sums_[group] = Ints{};
    }
    return total;
  }

 private:
  static constexpr size_t kGroups = 8 / kBits;
  static constexpr size_t place(size_t group) { return group * kBits % kCodeBits; }
  Ints sums_[kGroups] = {};
};

template <size_t kBits, bool kHasLow>
__attribute__((flatten)) void add_plane_of(PlaneShape shape, const QueryPlane& given,
                                           const char* const* rows, size_t count, Partials out) {
  const QueryPlane query = given;  // a copy cannot alias the sums, so it stays in registers
  const int32_t middles = ((1 << kBits) - 1) * (128 * query.high_total + query.low_total);
  const size_t ahead = kLinesAhead * kLine / round_up(shape.bytes, kLine);
  for (size_t i = 0; i < ahead && i < count; ++i) prefetch(rows[i], shape.bytes);
  // Each word starts a read or two further on, since a block's reads at once would stall the
  // arithmetic. A unit is half a line, so it fetches that line for half of a block's rows.
  const auto fetch = [&](size_t block, size_t offset, size_t word) {
    const auto of_half = [&](size_t half) {
      const size_t later = block + ahead + half * kLanes / 2 + word;
      if (word < kLanes / 2 && later < count) prefetch(rows[later] + offset, 1);
    };
    of_half(offset / kUnitBytes % 2);
    if (shape.bytes == kUnitBytes) of_half(1);
  };
  for (size_t i = 0; i < count; i += kLanes) {
    CodeSums<kBits> high, low;
    Ints total{};
    Words words[kUnitWords];
    size_t offset = 0;
    do {
      load_unit([&](size_t r) { return rows[i + r] + offset; }, words);
#pragma GCC unroll 8
      for (size_t w = 0; w < kUnitWords; ++w) {
        fetch(i, offset, w);
        high.add(words[w], query.high + (offset + 4 * w) * (8 / kBits));
        if (kHasLow) low.add(words[w], query.low + (offset + 4 * w) * (8 / kBits));
      }
      total += 128 * high.take() + low.take();
    } while ((offset += kUnitBytes) < shape.bytes);
    Floats sums = shape.opens ? splat(query.base) : load<Floats>(out.sums + i);
    Floats errors = shape.opens ? splat(query.base_error) : load<Floats>(out.errors + i);
    if (shape.has_bias) {
      sums += Floats(words[kUnitWords - 2]);
      errors -= Floats(words[kUnitWords - 2]) * query.bias_error;
    }
    // No fused operations, so that the sums are the same on every instruction set.
    const Floats doubled = to_floats(2 * total - middles);
    const Floats steps = steps_of(words[kUnitWords - 1]);
    store(out.sums + i, sums + doubled * (query.unit / 2) * steps);
    store(out.errors + i, errors + steps * query.error);
    store(out.tails + i, tails_of(words[kUnitWords - 1]));
  }
}

void add_plane(PlaneShape shape, const QueryPlane& query, const char* const* rows, size_t count,
               Partials out) {
  const auto of_two_bits = shape.is_rough() ? add_plane_of<2, false> : add_plane_of<2, true>;
  (shape.bits == 2 ? of_two_bits : add_plane_of<4, true>)(shape, query, rows, count, out);
}

// `rounding` is the relative error to allow for in an fp32 sum of the row's products.
void quantise_plane(PlaneShape shape, const float* query, const float* scales, float rounding,
                    QueryPlane& out) {
  const size_t slots = shape.slots();
  const auto weights_at = [&](size_t j) {
    return load<Floats>(query + j) * load<Floats>(scales + j);
  };
  Floats largest = splat(1e-12f), magnitudes{};
  for (size_t j = 0; j < slots; j += kLanes) {
    largest = larger(largest, magnitude(weights_at(j)));
    magnitudes += magnitude(weights_at(j));
  }
  const float unit = largest_lane(largest) / (127 * 128), per_unit = 1 / unit;
  Floats high_total{}, low_total{}, low_magnitudes{}, missed{};
  for (size_t j = 0; j < slots; j += kLanes) {
    const Floats units = weights_at(j) * per_unit, high = nearest(units * (1.0f / 128));
    const Floats left = units - 128 * high, low = shape.is_rough() ? Floats{} : nearest(left);
    store_bytes(out.high + j, __builtin_convertvector(high, Ints));
    store_bytes(out.low + j, __builtin_convertvector(low, Ints));
    high_total += high;
    low_total += low;
    low_magnitudes += magnitude(low);
    missed += magnitude(left - low);
  }
  const Floats4 totals = sum_each(high_total, low_total, low_magnitudes, missed);
  const float middle = ((1 << shape.bits) - 1) / 2.0f;  // no code is farther from it than this
  const float rounded = 2 * rounding * sum_of_lanes(magnitudes);
  out.unit = unit;
  out.high_total = int32_t(totals[0]);
  out.low_total = int32_t(totals[1]);
  out.scan_error = middle * (unit * totals[2] * 1.001f + rounded);
  out.error = middle * (unit * totals[3] * 1.001f + rounded);
}

float encode_plane(PlaneShape shape, const float* scales, const float* inverse_scales,
                   float* values, char* codes) {
  const size_t slots = shape.slots(), groups = 8 / shape.bits;
  const auto scaled_at = [&](size_t j) {
    return load<Floats>(values + j) * load<Floats>(inverse_scales + j);
  };
  Floats largest{}, squares{}, coded{};
  for (size_t j = 0; j < slots; j += kLanes) {
    largest = larger(largest, magnitude(scaled_at(j)));
    squares += scaled_at(j) * scaled_at(j);
    coded -= to_floats(load<Floats>(scales + j) > 0);
  }
  // The codes span all values, unless clipping a few loses less. What is clipped is left over.
  const float half_range = 1 << (shape.bits - 1), middle = half_range - 0.5f;
  const float spread = __builtin_sqrtf(sum_of_lanes(squares) / sum_of_lanes(coded));
  const float spanning = largest_lane(largest) / half_range;
  const float clipping = spread * (shape.bits == 2 ? 1.0f : 0.4f);
  const float step =
      bit_cast<float>(bfloat_above((spanning < clipping ? spanning : clipping) + 1e-20f) << 16);
  int8_t unpacked[kMaxPlaneBytes * 4];
  for (size_t j = 0; j < slots; j += kLanes) {
    const Floats places = scaled_at(j) * (1 / step) + middle;
    const Floats code = nearest(-larger(-larger(places, Floats{}), splat(-2 * middle)));
    store(values + j, load<Floats>(values + j) - (code - middle) * step * load<Floats>(scales + j));
    store_bytes(unpacked + j, __builtin_convertvector(code, Ints));
  }
  for (size_t word = 0; word < shape.bytes / 4; ++word) {
    uint32_t packed = 0;
    for (size_t group = 0; group < groups; ++group)
      packed |= load<uint32_t>(unpacked + 4 * (word * groups + group)) << group * shape.bits;
    store(codes + 4 * word, packed);
  }
  return step;
}

}  // namespace
}  // namespace adawidth
