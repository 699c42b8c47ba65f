// The arithmetic, as a table of functions that each instruction set fills in.
#pragma once

#include "bits.h"
#include "plane.h"

namespace adawidth {

// Kernels work in whole vectors and look ahead, so every per-candidate array has this many spare
// entries. Spare row pointers must be readable rows.
constexpr size_t kSpare = 64;

// Reflections are applied eight at a time. A block holds, for each run of 32 coordinates and each
// of its reflections, 32 fp16 values.
constexpr size_t kBlock = 8;
constexpr size_t kRun = 32;
constexpr size_t kRotatedAtOnce = 4;  // vectors that share each load of a block
struct ReflectionBlock {
  const char* halves;
  size_t start;                  // the vectors are zero before this coordinate
  float mixing[kBlock][kBlock];  // [i][j]: how much of vector j to add per unit of x . vector i
};

// Lines that a rotation prefetches as it goes, since its own arithmetic leaves memory idle.
struct Fetches {
  const char* const* next = nullptr;
  const char* const* end = nullptr;
};

// What is known of each candidate's score so far.
struct Partials {
  float* sums;
  float* errors;   // bound the rounding in `sums`
  float* tails;    // the size of what the sums still leave out
  float* squares;  // null unless they are being summed
};

// A candidate passes if sum + error_weight * error + tail_weight * tail >= floor.
struct Gate {
  float error_weight, tail_weight, floor;
};

// How a row's values are held. A refined half has one more byte, elsewhere, that extends its
// mantissa: the value's fp32 bits are the half's plus that signed byte << kResidualShift.
enum class Values { kHalves, kRefinedHalves, kFloats };
constexpr int kResidualShift = 5;

// What a pass over rows adds to the sums.
enum class Terms { kProducts, kProductsAndSquares, kNegatedDistances };

// The same run of coordinates in each of `count` scattered rows.
struct RowBand {
  const char* const* rows;
  size_t count, offset, length;  // `offset` in bytes, `length` in values
  const char* const* residuals = nullptr;
  size_t residual_offset = 0;
};

using RowKernel = void (*)(const float* query, const RowBand& band, float* sums, float* squares);

// One plane of a chunk of rows: side by side from `first` on, or else at `rows`.
struct ScanPlane {
  PlaneShape shape;
  const char* first;
  const char* const* rows;
};

struct ScanQuery {
  const QueryPlane* planes;
  float factor, floor;  // of the gate
  uint8_t* hits;        // gets a bit for each row, lowest first
};

// A scan rounds its rows up to a multiple of this, and unpacks at most so many at a time.
constexpr size_t kScanRows = 64;

struct Kernels {
  const char* name;
  RowKernel add_rows[3][3];  // by Values and Terms

  // `query` and `scales` start at the plane's first coordinate, and `scales` is padded with zeros.
  void (*quantise_plane)(PlaneShape shape, const float* query, const float* scales, float rounding,
                         QueryPlane& out);
  // Adds one plane of scattered rows to the partials, or sets them if the plane opens a chain.
  void (*add_plane)(PlaneShape shape, const QueryPlane& query, const char* const* rows,
                    size_t count, Partials out);
  // Marks at least the rows that add_plane over these planes would take through each query's gate.
  // `space` has room for (kScanRows + query_count) * (slots + 32) bytes for each plane.
  void (*scan)(const ScanPlane* planes, size_t plane_count, size_t rows, const ScanQuery* queries,
               size_t query_count, char* space);
  // Writes the codes of values * inverse_scales, takes what they stand for out of `values`, and
  // returns their step. All three arrays are padded to the plane's capacity, the scales with zeros.
  float (*encode_plane)(PlaneShape shape, const float* scales, const float* inverse_scales,
                        float* values, char* codes);

  // Each of up to kRotatedAtOnce vectors holds `length` values, a multiple of kRun.
  void (*reflect)(const ReflectionBlock* blocks, size_t block_count, float* const* vectors,
                  size_t count, size_t length, Fetches fetches);

  // Writes the positions that pass the gate.
  size_t (*reaching)(Partials partials, size_t count, Gate gate, uint32_t* positions);
  // Packs those same candidates' rows and partials to the front.
  size_t (*keep_reaching)(Partials partials, size_t count, Gate gate, uint32_t* rows);
  // Writes what the gate compares with its floor.
  void (*gate_values)(Partials partials, size_t count, Gate gate, float* out);
  size_t (*at_least)(const float* values, size_t count, float floor, uint32_t* positions);
  // Writes the places of the set bits, lowest first. It reads `words` in whole lines.
  size_t (*set_bits)(const uint64_t* words, size_t count, uint32_t* places);
  // A value that at least k of `values` reach, and not many more. Needs k <= 16 and
  // count >= 32, or k <= 32 and count >= 64.
  float (*floor_of_best)(const float* values, size_t count, size_t k);
  // out = sums * scale / sqrt(squares), or 0 where squares is 0.
  void (*cosines)(const float* sums, const float* squares, size_t count, float scale, float* out);

  double (*sum_squares)(const float* values, size_t count);
  // The sum of a * b * c in fp32, for a count that is a multiple of kRun.
  float (*sum_triples)(const float* a, const float* b, const float* c, size_t count);
  void (*widen)(const char* halves, size_t count, float* out);
  void (*narrow)(const float* values, size_t count, char* halves);
};

// The table in use: the best for this CPU, unless use_isa or ADAWIDTH_ISA chose another.
const Kernels& kernels();

}  // namespace adawidth
