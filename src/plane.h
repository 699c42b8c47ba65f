// The bytes of one plane of the sketch, and a query in the form that multiplies them.
//
// A plane holds, for each row, a few bits of each coordinate in one window. It codes what the
// planes before it left over, so it either reaches new coordinates or refines old ones:
//
//   left over after it [j] = left over before it [j] - (code[j] - middle) * step * scale[j]
//
// A row of a plane is 32-bit words. Each word of codes holds 8 / bits groups of four coordinates,
// one coordinate of a group in each byte, the first group in the lowest bits. The last word holds
// two bfloat16 values: the row's step, and above it a bound on the size of what is left over.
// Under L2, a plane that opens a chain has minus the centred row's squared norm, as fp32, before
// it.
#pragma once

#include "bits.h"

namespace adawidth {

constexpr size_t kUnitBytes = 32;  // a plane's row is a whole number of these
constexpr size_t kMaxPlaneBytes = 256;

struct PlaneShape {
  size_t bytes, bits;  // of a row, and of a code: 2 or 4
  bool opens;          // it codes the centred row itself, and not what another plane left
  bool has_bias;

  // How many codes a row has room for, and how many it would without its last words.
  constexpr size_t capacity() const { return (bytes - 4 - 4 * has_bias) * per_byte(); }
  constexpr size_t slots() const { return bytes * per_byte(); }
  constexpr size_t per_byte() const { return bits == 2 ? 4 : 2; }
  // The smallest plane only ever makes a rough cut, so its weights have no low bytes.
  constexpr bool is_rough() const { return bytes == kUnitBytes; }
};

// Weight j, which is query[j] * scale[j], is about (128 * high[j] + low[j]) * unit. A scan takes
// only the high bytes.
struct QueryPlane {
  int8_t *high, *low;  // slots() of each
  float unit;
  int32_t high_total, low_total;
  float error;       // bounds the error of the plane's sum, in steps of the row
  float scan_error;  // bounds the difference from that sum to a scan's, likewise
  float tail_weight;
  // For a plane that opens a chain: the part of the score that all rows share, and its error.
  float base, base_error;
  float bias_error;  // relative to a row's bias
};

}  // namespace adawidth
