// Fills the kernel table from loops that are written once, over an instruction set's primitives:
//   multiply_add, larger, load_halves, to_halves, sum_each, load_codes, add_products, pack.
#pragma once

#include "band_loops.h"
#include "gate_loops.h"
#include "rotation_loops.h"
#include "vector_loops.h"

namespace adawidth {
namespace {

constexpr Kernels make_kernels(const char* name) {
  return {name,          dot<uint16_t>, dot<float>,  dot_sketch,    sketch_together,
          quantise_band, reflect,       reaching,    keep_reaching, at_least,
          floor_of_best, cosines,       sum_squares, widen,         narrow};
}

}  // namespace
}  // namespace adawidth
