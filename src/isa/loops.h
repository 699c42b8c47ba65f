// Fills the kernel table from loops that are written once, over an instruction set's primitives:
//
//   multiply_add, larger, load_halves, to_halves, sum_each, pack, bits_of: as their names say
//   load_bytes            signed bytes, one in each lane
//   load_quads            the first 32 bytes of a quarter of kLanes rows, as two vectors
//   zip_low, zip_high     interleave the words within each 16 bytes
//   order_lanes           after the zips, moves each row's word to that row's lane
//   add_products          adds to each lane its four codes, of up to kCodeBits bits, times weights
//   widened               makes 32-bit sums of at most kNarrowSteps of those additions
#pragma once

#include "gate_loops.h"
#include "plane_loops.h"
#include "rotation_loops.h"
#include "row_loops.h"
#include "scan_loops.h"
#include "vector_loops.h"

namespace adawidth {
namespace {

template <Values kValues>
constexpr void fill_row_kernels(Kernels& table) {
  RowKernel* kernels = table.add_rows[size_t(kValues)];
  kernels[size_t(Terms::kProducts)] = add_rows<kValues, Terms::kProducts>;
  kernels[size_t(Terms::kNegatedDistances)] = add_rows<kValues, Terms::kNegatedDistances>;
  if constexpr (kValues != Values::kRefinedHalves)  // which only whole scores read
    kernels[size_t(Terms::kProductsAndSquares)] = add_rows<kValues, Terms::kProductsAndSquares>;
}

constexpr Kernels make_kernels(const char* name) {
  Kernels table{name,          {},       quantise_plane, add_plane,   scan,     encode_plane,
                reflect,       reaching, keep_reaching,  gate_values, at_least, set_bits,
                floor_of_best, cosines,  sum_squares,    sum_triples, widen,    narrow};
  fill_row_kernels<Values::kHalves>(table);
  fill_row_kernels<Values::kRefinedHalves>(table);
  fill_row_kernels<Values::kFloats>(table);
  return table;
}

}  // namespace
}  // namespace adawidth
