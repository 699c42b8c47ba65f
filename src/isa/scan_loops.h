// Takes many rows through the first planes of the sketch and a gate, and marks those that pass.
// One query multiplies the codes as they are read. More share a tile of unpacked codes.
#pragma once

#include "plane_loops.h"

namespace adawidth {
namespace {

// Blocks of kLanes rows, by queries, whose sums fit the registers.
constexpr size_t kTileBlocks = kLanes == 16 ? 4 : 2;
constexpr size_t kTileQueries = kRegisters == 32 ? 6 : 4;
constexpr size_t kTileRows = kTileBlocks * kLanes;
constexpr size_t kLastWords = 3;  // a tile's vectors after a plane's codes: steps, tails and biases

// A query's side of the gate for one plane. Its errors are added in, so the sums are bounds.
struct PlaneGate {
  float unit, offset;

  PlaneGate(const QueryPlane& query, size_t bits, float factor)
      : unit(128 * query.unit),
        offset(factor * query.error + query.scan_error -
               ((1 << bits) - 1) / 2.0f * unit * query.high_total) {}

  Floats added(Floats bounds, Ints totals, Floats steps) const {
    return multiply_add(multiply_add(to_floats(totals), splat(unit), splat(offset)), steps, bounds);
  }
};

// The rest of a query's gate.
struct RowGate {
  float base, bias_weight, tail_weight;

  RowGate(const ScanQuery& query, size_t plane_count)
      : base(query.planes->base + (query.factor + 1) * query.planes->base_error),
        bias_weight(1 - (query.factor + 1) * query.planes->bias_error),
        tail_weight(query.factor * query.planes[plane_count - 1].tail_weight * 1.0001f) {}
};

// Calls use(row_at) with a way to find the block of rows that starts at `row`, and fetches ahead.
template <class Use>
inline void with_block(const ScanPlane& plane, size_t row, size_t rows, Use use) {
  const size_t bytes = plane.shape.bytes;
  if (plane.first) {
    const char* first = plane.first + row * bytes;
    prefetch(first + 4096, kLanes * bytes);
    return use([=](size_t r) { return first + r * bytes; });
  }
  for (size_t later = row + 32; later < row + 32 + kLanes && later < rows; ++later)
    prefetch(plane.rows[later], bytes);
  use([listed = plane.rows + row](size_t r) { return listed[r]; });
}

template <size_t kBits>
inline void add_for_one(const ScanPlane& plane, size_t first, size_t rows, const QueryPlane& query,
                        float factor, Floats* bounds, Words (*last_words)[2]) {
  const PlaneGate gate(query, kBits, factor);
  const int8_t* const weights = query.high;
  for (size_t block = 0; block < kScanRows / kLanes; ++block) {
    with_block(plane, first + block * kLanes, rows, [&](auto row_at) {
      Ints totals;
      Words words[kUnitWords];
      multiply_block<kBits, 1>(plane.shape.bytes, &weights, row_at, &totals, words);
      bounds[block] = gate.added(bounds[block], totals, steps_of(words[kUnitWords - 1]));
      last_words[block][0] = words[kUnitWords - 2];
      last_words[block][1] = words[kUnitWords - 1];
    });
  }
}

void scan_for_one(const ScanPlane* planes, size_t plane_count, size_t rows,
                  const ScanQuery& query) {
  constexpr size_t kBlocks = kScanRows / kLanes;
  const RowGate gate(query, plane_count);
  for (size_t first = 0; first < rows; first += kScanRows) {
    Floats bounds[kBlocks];
    Words last_words[kBlocks][2];
    for (Floats& bound : bounds) bound = splat(gate.base);
    for (size_t p = 0; p < plane_count; ++p) {
      if (planes[p].shape.bits == 2) {
        add_for_one<2>(planes[p], first, rows, query.planes[p], query.factor, bounds, last_words);
      } else {
        add_for_one<4>(planes[p], first, rows, query.planes[p], query.factor, bounds, last_words);
      }
      for (size_t block = 0; planes[p].shape.has_bias && block < kBlocks; ++block)
        bounds[block] += Floats(last_words[block][0]) * gate.bias_weight;
    }
    uint64_t hits = 0;
    for (size_t block = 0; block < kBlocks; ++block) {
      const Floats bound =
          multiply_add(tails_of(last_words[block][1]), splat(gate.tail_weight), bounds[block]);
      hits |= uint64_t{bits_of(bound, query.floor)} << block * kLanes;
    }
    store(query.hits + first / 8, hits);
  }
}

// A tile holds, for each plane, a vector for each group of four codes and then the last words,
// each for kTileBlocks blocks.
using Tile = Words (*)[kTileBlocks];

template <size_t kBits>
inline void unpack(const ScanPlane& plane, size_t first, size_t rows, Tile tile) {
  constexpr size_t kGroups = 8 / kBits;
  for (size_t block = 0; block < kTileBlocks; ++block) {
    with_block(plane, first + block * kLanes, rows, [&](auto row_at) {
      Words words[kUnitWords];
      size_t offset = 0;
      do {
        load_unit([&](size_t r) { return row_at(r) + offset; }, words);
#pragma GCC unroll 32
        for (size_t step = 0; step < kUnitWords * kGroups; ++step)
          tile[offset / 4 * kGroups + step][block] =
              group_of<kBits>(words[step / kGroups], step % kGroups);
      } while ((offset += kUnitBytes) < plane.shape.bytes);
      const Tile last = tile + plane.shape.capacity() / 4;
      last[0][block] = Words(steps_of(words[kUnitWords - 1]));
      last[1][block] = Words(tails_of(words[kUnitWords - 1]));
      last[2][block] = words[kUnitWords - 2];
    });
  }
}

// totals[q][block] = the tile's first `steps` groups times each query's weights.
template <size_t kQueries>
inline void multiply_tile(Tile tile, size_t steps, const int8_t* const* weights,
                          Ints (*totals)[kTileBlocks]) {
  constexpr size_t kSums = kQueries * kTileBlocks;
#pragma GCC unroll 24
  for (size_t i = 0; i < kSums; ++i) totals[i / kTileBlocks][i % kTileBlocks] = Ints{};
  size_t step = 0;
  do {
    Ints sums[kQueries][kTileBlocks] = {};
    const size_t stop = steps - step < kNarrowSteps ? steps : step + kNarrowSteps;
    do {
#pragma GCC unroll 24
      for (size_t i = 0; i < kSums; ++i) {
        const size_t q = i / kTileBlocks, block = i % kTileBlocks;
        sums[q][block] =
            add_products(sums[q][block], tile[step][block], load<int32_t>(weights[q] + 4 * step));
      }
    } while (++step < stop);
#pragma GCC unroll 24
    for (size_t i = 0; i < kSums; ++i)
      totals[i / kTileBlocks][i % kTileBlocks] += widened(sums[i / kTileBlocks][i % kTileBlocks]);
  } while (kNarrowSteps != SIZE_MAX && step < steps);
}

template <size_t kQueries>
void gate_tile(const ScanPlane* planes, size_t plane_count, Tile tile, const ScanQuery* queries,
               size_t first_row) {
  Floats bounds[kQueries][kTileBlocks];
  for (size_t q = 0; q < kQueries; ++q)
    for (Floats& bound : bounds[q]) bound = splat(RowGate(queries[q], plane_count).base);
  for (size_t p = 0; p < plane_count; ++p) {
    const PlaneShape shape = planes[p].shape;
    const int8_t* weights[kQueries];
    for (size_t q = 0; q < kQueries; ++q) weights[q] = queries[q].planes[p].high;
    Ints totals[kQueries][kTileBlocks];
    multiply_tile<kQueries>(tile, shape.capacity() / 4, weights, totals);
    tile += shape.capacity() / 4;
#pragma GCC unroll 6
    for (size_t q = 0; q < kQueries; ++q) {
      const PlaneGate plane_gate(queries[q].planes[p], shape.bits, queries[q].factor);
      const RowGate gate(queries[q], plane_count);
      uint64_t hits = 0;
#pragma GCC unroll 4
      for (size_t block = 0; block < kTileBlocks; ++block) {
        Floats bound = bounds[q][block];
        if (shape.has_bias) bound += Floats(tile[2][block]) * gate.bias_weight;
        bound = plane_gate.added(bound, totals[q][block], Floats(tile[0][block]));
        if (p + 1 < plane_count) {
          bounds[q][block] = bound;
        } else {
          bound = multiply_add(Floats(tile[1][block]), splat(gate.tail_weight), bound);
          hits |= uint64_t{bits_of(bound, queries[q].floor)} << block * kLanes;
        }
      }
      std::memcpy(queries[q].hits + first_row / 8, &hits, kTileRows / 8);
    }
    tile += kLastWords;
  }
}

void scan(const ScanPlane* planes, size_t plane_count, size_t rows, const ScanQuery* queries,
          size_t query_count, char* space) {
  if (query_count == 1) return scan_for_one(planes, plane_count, rows, *queries);
  const Tile tile = reinterpret_cast<Tile>(space);
  for (size_t first = 0; first < round_up(rows, kScanRows); first += kTileRows) {
    Tile part = tile;
    for (const ScanPlane* plane = planes; plane < planes + plane_count; ++plane) {
      (plane->shape.bits == 2 ? unpack<2> : unpack<4>)(*plane, first, rows, part);
      part += plane->shape.capacity() / 4 + kLastWords;
    }
    size_t q = 0;
    for (; q + kTileQueries <= query_count; q += kTileQueries)
      gate_tile<kTileQueries>(planes, plane_count, tile, queries + q, first);
    for (; q + 2 <= query_count; q += 2)
      gate_tile<2>(planes, plane_count, tile, queries + q, first);
    if (q < query_count) gate_tile<1>(planes, plane_count, tile, queries + q, first);
  }
}

}  // namespace
}  // namespace adawidth
