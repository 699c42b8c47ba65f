// The arithmetic, as a table of functions that each instruction set fills in.
#pragma once

#include "bits.h"

namespace adawidth {

// Kernels work in whole vectors and look ahead, so every per-candidate array has this many spare
// entries. Spare row pointers must be readable rows.
constexpr size_t kSpare = 64;

// A band of the sketch is two cache lines: 124 int8 codes, then the band's step and the norm of
// all later coordinates, both bfloat16 and rounded up. Coordinate j is within half a step of
// code[j] * step * scale[j].
constexpr size_t kBandCodes = 124;
constexpr size_t kBandBytes = 128;

constexpr size_t kTogether = 3;  // queries whose sums over four rows fit the registers

// One band of a query times the sketch's scales, as int16.
struct QueryBand {
  alignas(kLine) int16_t codes[kBandBytes];
  float unit;   // the value of a code of 1
  float error;  // bounds the error of the band's sum, in steps of the row
};

// Reflections are applied eight at a time. A block holds, for each run of 32 coordinates and each
// of its reflections, 32 fp16 values.
constexpr size_t kBlock = 8;
constexpr size_t kRun = 32;
struct ReflectionBlock {
  const char* halves;
  size_t start;                  // the vectors are zero before this coordinate
  float mixing[kBlock][kBlock];  // [i][j]: how much of vector j to add per unit of x . vector i
};

// What is known of each candidate's score so far.
struct Partials {
  float* sums;
  float* errors;
  float* tails;
  float* squares;  // null unless they are being summed
};

// A candidate passes if sum + error_weight * error + tail_weight * tail >= floor.
struct Gate {
  float error_weight, tail_weight, floor;
};

// Adds query[start:stop] . row[start:stop] to sums, and the row's squares to `squares` if given.
using DotKernel = void (*)(const float* query, const char* const* rows, size_t count, size_t start,
                           size_t stop, float* sums, float* squares);

struct Kernels {
  const char* name;
  DotKernel dot_f16;
  DotKernel dot_f32;
  // Adds `span` bands that lie side by side in each row; `query` has as many.
  void (*dot_sketch)(const QueryBand* query, size_t span, const char* const* bands, size_t count,
                     Partials out);
  // One band for kTogether queries over the same rows, but it sets the partials instead of adding.
  void (*sketch_together)(const QueryBand* const* queries, const char* const* bands, size_t count,
                          const Partials* out);
  // `query` and `scales` are readable for kBandBytes values.
  void (*quantise_band)(const float* query, const float* scales, float rounding, QueryBand& out);
  // Each of the one or two vectors holds `length` values, a multiple of kRun.
  void (*reflect)(const ReflectionBlock* blocks, size_t block_count, float* const* vectors,
                  size_t count, size_t length);
  // Writes the positions that pass the gate.
  size_t (*reaching)(Partials partials, size_t count, Gate gate, uint32_t* positions);
  // Packs those same candidates' rows and partials to the front.
  size_t (*keep_reaching)(Partials partials, size_t count, Gate gate, uint32_t* rows);
  size_t (*at_least)(const float* values, size_t count, float floor, uint32_t* positions);
  // A value that at least k of `values` reach, and not many more. Needs k <= 32 and count >= 64.
  float (*floor_of_best)(const float* values, size_t count, size_t k);
  // out = sums * scale / sqrt(squares), or 0 where squares is 0.
  void (*cosines)(const float* sums, const float* squares, size_t count, float scale, float* out);
  double (*sum_squares)(const float* values, size_t count);
  void (*widen)(const char* halves, size_t count, float* out);
  void (*narrow)(const float* values, size_t count, char* halves);
};

// The table in use: the best for this CPU, unless use_isa or ADAWIDTH_ISA chose another.
const Kernels& kernels();

}  // namespace adawidth
