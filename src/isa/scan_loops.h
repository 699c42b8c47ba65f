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
constexpr size_t kLastWords = 2;        // of a row, which may hold its bias, and its step and tail
constexpr size_t kFetchedAhead = 2048;  // bytes

// A query's side of the gate for one plane. Its errors are added in, so the sums are bounds.
struct PlaneGate {
  float unit, offset;
  float base, bias_weight;  // for the first plane
  float tail_weight;        // for the last

  PlaneGate(const QueryPlane& query, size_t bits, float factor)
      : unit(128 * query.unit),
        offset(factor * query.error + query.scan_error -
               ((1 << bits) - 1) / 2.0f * unit * query.high_total),
        base(query.base + (factor + 1) * query.base_error),
        bias_weight(1 - (factor + 1) * query.bias_error),
        tail_weight(factor * query.tail_weight * 1.0001f) {}

  Floats opened(bool has_bias, Words biases) const {
    return has_bias ? multiply_add(Floats(biases), splat(bias_weight), splat(base)) : splat(base);
  }

  Floats added(Floats bounds, Ints totals, Floats steps) const {
    return multiply_add(multiply_add(to_floats(totals), splat(unit), splat(offset)), steps, bounds);
  }

  Floats closed(Floats bounds, Floats tails) const {
    return multiply_add(tails, splat(tail_weight), bounds);
  }
};

template <size_t kValue>
struct Constant {
  static constexpr size_t value = kValue;
};

// A tile holds kTileRows rows of a plane, transposed: for each of its words or groups of codes, a
// vector for each block.
using Tile = Words (*)[kTileBlocks];
using TileSums = Ints[kTileBlocks];

// Calls use(bytes, row_at, fetch) for a plane's rows from `first` on, which row_at(i) points to.
// fetch(i, offset) goes with each word of the block at row i, and starts a few reads further on.
// A whole block's reads at once would stall the arithmetic.
template <class Use>
inline void with_rows(const ScanPlane& plane, size_t first, size_t rows, Use use) {
  const auto side_by_side = [&](size_t bytes) {
    const char* const start = plane.first + first * bytes;
    use(
        bytes, [=](size_t i) { return start + i * bytes; },
        [=](size_t i, size_t offset) {
          if (offset * kLanes % kLine == 0)
            __builtin_prefetch(start + i * bytes + offset * kLanes + kFetchedAhead);
        });
  };
  const size_t bytes = plane.shape.bytes;
  // With a constant size, a row's address costs nothing.
  if (plane.first && bytes == 32) return side_by_side(32);
  if (plane.first && bytes == 64) return side_by_side(64);
  if (plane.first && bytes == 128) return side_by_side(128);
  if (plane.first) return side_by_side(bytes);
  const char* const* const listed = plane.rows + first;
  use(
      bytes, [=](size_t i) { return listed[i]; },
      [=](size_t i, size_t offset) {
        for (size_t later = i + 48; offset == 0 && later < i + 48 + kLanes && first + later < rows;
             ++later)
          prefetch(listed[later], bytes);
      });
}

// Applies one plane's part of a gate to a block, and returns the rows that pass if it is the last.
inline uint64_t gate_block(const PlaneGate& gate, PlaneShape shape, bool last, Ints sums,
                           Words biases, Words last_word, Floats& bounds, float floor) {
  const Floats before = shape.opens ? gate.opened(shape.has_bias, biases) : bounds;
  const Floats after = gate.added(before, sums, steps_of(last_word));
  if (last) return bits_of(gate.closed(after, tails_of(last_word)), floor);
  bounds = after;
  return 0;
}

// One query's pass over one plane of a run of rows.
constexpr size_t kRunRows = 2048;
struct Run {
  size_t first, count;
  PlaneShape shape;
  bool last;
  PlaneGate gate;
  float floor;
  const int8_t* weights;
  Floats* bounds;
  uint8_t* hits;
};

template <size_t kBits, class RowAt, class Fetch>
inline void gate_run(const Run run, size_t bytes, RowAt row_at, Fetch fetch) {
  // The blocks share each load of the weights, and fill whole bytes of the hits.
  constexpr size_t kBlocks = kLanes == 8 ? 1 : 2;
  for (size_t row = 0; row < run.count; row += kBlocks * kLanes) {
    Words words[kBlocks][kUnitWords];
    CodeSums<kBits> sums[kBlocks];
    Ints totals[kBlocks] = {};
    const auto add_unit = [&](size_t offset, bool last) {
#pragma GCC unroll 2
      for (size_t b = 0; b < kBlocks; ++b)
        load_unit([&](size_t r) { return row_at(row + b * kLanes + r) + offset; }, words[b]);
#pragma GCC unroll 8
      for (size_t w = 0; w < kUnitWords; ++w)
#pragma GCC unroll 2
        for (size_t b = 0; b < kBlocks; ++b) {
          fetch(row + b * kLanes, offset + 4 * w);
          if (w < kUnitWords - last)
            sums[b].add(words[b][w], run.weights + (offset + 4 * w) * (8 / kBits));
        }
#pragma GCC unroll 2
      for (size_t b = 0; b < kBlocks; ++b)
        if (last || kNarrowSteps != SIZE_MAX) totals[b] += sums[b].take();
    };
#pragma GCC unroll 3
    for (size_t offset = 0; offset < bytes - kUnitBytes; offset += kUnitBytes)
      add_unit(offset, false);
    add_unit(bytes - kUnitBytes, true);
    uint64_t hits = 0;
#pragma GCC unroll 2
    for (size_t b = 0; b < kBlocks; ++b)
      hits |= gate_block(run.gate, run.shape, run.last, totals[b], words[b][kUnitWords - 2],
                         words[b][kUnitWords - 1], run.bounds[row / kLanes + b], run.floor)
              << b * kLanes;
    std::memcpy(run.hits + row / 8, &hits, kBlocks * kLanes / 8);
  }
}

template <size_t kBits>
__attribute__((flatten, noinline)) void gate_plane(const ScanPlane& plane, size_t rows,
                                                   const Run& run) {
  with_rows(plane, run.first, rows, [&](size_t bytes, auto row_at, auto fetch) {
    gate_run<kBits>(run, bytes, row_at, fetch);
  });
}

void scan_for_one(const ScanPlane* planes, size_t plane_count, size_t rows,
                  const ScanQuery& query) {
  Floats bounds[kRunRows / kLanes];
  const size_t end = round_up(rows, kScanRows);
  for (size_t first = 0; first < end; first += kRunRows) {
    const size_t count = end - first < kRunRows ? end - first : kRunRows;
    for (size_t p = 0; p < plane_count; ++p) {
      const PlaneShape shape = planes[p].shape;
      const PlaneGate gate(query.planes[p], shape.bits, query.factor);
      const Run run{first,
                    count,
                    shape,
                    p + 1 == plane_count,
                    gate,
                    query.floor,
                    query.planes[p].high,
                    bounds,
                    query.hits + first / 8};
      (shape.bits == 2 ? gate_plane<2> : gate_plane<4>)(planes[p], rows, run);
    }
  }
}

// For several queries, the tile holds each group of codes, and then the last two words.
template <size_t kBits>
__attribute__((flatten)) void unpack(const ScanPlane& plane, size_t first, size_t rows, Tile tile) {
  constexpr size_t kGroups = 8 / kBits;
  const Tile last = tile + plane.shape.capacity() / 4;
  with_rows(plane, first, rows, [&](size_t bytes, auto row_at, auto fetch) {
    for (size_t block = 0; block < kTileBlocks; ++block) {
      Words words[kUnitWords];
      size_t offset = 0;
      do {
        load_unit([&](size_t r) { return row_at(block * kLanes + r) + offset; }, words);
#pragma GCC unroll 8
        for (size_t w = 0; w < kUnitWords; ++w) fetch(block * kLanes, offset + 4 * w);
#pragma GCC unroll 32
        for (size_t step = 0; step < kUnitWords * kGroups; ++step)
          tile[offset / 4 * kGroups + step][block] =
              words[step / kGroups] >> step % kGroups * kBits & kCodeMask<kBits>;
      } while ((offset += kUnitBytes) < bytes);
      last[0][block] = words[kUnitWords - 2];
      last[1][block] = words[kUnitWords - 1];
    }
  });
}

// A few queries' side of one plane is packed as their gates, then their weights group by group.
inline size_t packed_bytes(PlaneShape shape, size_t queries) {
  return queries * (sizeof(PlaneGate) + shape.capacity());
}

inline char* pack_queries(const ScanPlane* planes, size_t plane_count, const ScanQuery* queries,
                          size_t count, char* out) {
  for (size_t p = 0; p < plane_count; out += packed_bytes(planes[p++].shape, count)) {
    char* weights = out + count * sizeof(PlaneGate);
    for (size_t q = 0; q < count; ++q) {
      const QueryPlane& query = queries[q].planes[p];
      store(out + q * sizeof(PlaneGate), PlaneGate(query, planes[p].shape.bits, queries[q].factor));
      const int8_t* high = query.high;
      for (size_t j = 0, stop = planes[p].shape.capacity(); j < stop; j += 4)
        std::memcpy(weights + j * count + 4 * q, high + j, 4);
    }
  }
  return out;
}

// Alone in a function, or the compiler keeps the sums in memory.
template <size_t kQueries>
__attribute__((noinline)) void multiply_groups(Tile tile, size_t count, const int8_t* weights,
                                               TileSums* out) {
  constexpr size_t kSums = kQueries * kTileBlocks;
  for (size_t first = 0; first < count; first += kNarrowSteps) {
    Ints sums[kSums] = {};
    const size_t stop = count - first < kNarrowSteps ? count : first + kNarrowSteps;
    for (size_t group = first; group < stop; ++group, weights += 4 * kQueries) {
#pragma GCC unroll 24
      for (size_t i = 0; i < kSums; ++i)
        sums[i] =
            add_products(sums[i], tile[group][i % kTileBlocks], weights + i / kTileBlocks * 4);
    }
#pragma GCC unroll 24
    for (size_t i = 0; i < kSums; ++i) {
      Ints& total = out[i / kTileBlocks][i % kTileBlocks];
      total = widened(sums[i]) + (first ? total : Ints{});
    }
    if (kNarrowSteps == SIZE_MAX) break;
  }
}

// Returns where the next queries are packed.
template <size_t kQueries>
inline const char* gate_tile(const ScanPlane* planes, size_t plane_count, Tile tile,
                             const char* packed, const ScanQuery* queries, size_t first_row,
                             Floats (*bounds)[kTileBlocks]) {
  for (size_t p = 0; p < plane_count; ++p) {
    const PlaneShape shape = planes[p].shape;
    const size_t groups = shape.capacity() / 4;
    const PlaneGate* gates = reinterpret_cast<const PlaneGate*>(packed);
    TileSums sums[kQueries];
    multiply_groups<kQueries>(tile, groups, reinterpret_cast<const int8_t*>(gates + kQueries),
                              sums);
    const auto gate_queries = [&](PlaneShape shape, bool last) {
      for (size_t q = 0; q < kQueries; ++q) {
        uint64_t hits = 0;
#pragma GCC unroll 4
        for (size_t b = 0; b < kTileBlocks; ++b)
          hits |= gate_block(gates[q], shape, last, sums[q][b], tile[groups][b],
                             tile[groups + 1][b], bounds[q][b], queries[q].floor)
                  << b * kLanes;
        std::memcpy(queries[q].hits + first_row / 8, &hits, kTileRows / 8);
      }
    };
    // The commonest scan gets a copy without branches.
    if (plane_count == 1 && !shape.has_bias) {
      gate_queries({shape.bytes, shape.bits, true, false}, true);
    } else {
      gate_queries(shape, p + 1 == plane_count);
    }
    tile += groups + kLastWords;
    packed += packed_bytes(shape, kQueries);
  }
  return packed;
}

// Calls use(first, size) for runs of the queries, where the size is a constant.
template <class Use>
inline void each_run(size_t count, Use use) {
  size_t first = 0;
  for (; first + kTileQueries <= count; first += kTileQueries) use(first, Constant<kTileQueries>{});
  for (; first + 2 <= count; first += 2) use(first, Constant<2>{});
  if (first < count) use(first, Constant<1>{});
}

void scan(const ScanPlane* planes, size_t plane_count, size_t rows, const ScanQuery* queries,
          size_t query_count, char* space) {
  if (query_count == 1) return scan_for_one(planes, plane_count, rows, *queries);
  char* end = space;
  each_run(query_count, [&](size_t first, auto size) {
    end = pack_queries(planes, plane_count, queries + first, size.value, end);
  });
  Floats bounds[kTileQueries][kTileBlocks] = {};
  const Tile tile = reinterpret_cast<Tile>(space + round_up(end - space, kLine));
  for (size_t row = 0; row < round_up(rows, kScanRows); row += kTileRows) {
    Tile part = tile;
    for (const ScanPlane* plane = planes; plane < planes + plane_count; ++plane) {
      (plane->shape.bits == 2 ? unpack<2> : unpack<4>)(*plane, row, rows, part);
      part += plane->shape.capacity() / 4 + kLastWords;
    }
    const char* packed = space;
    each_run(query_count, [&](size_t first, auto size) {
      packed =
          gate_tile<size.value>(planes, plane_count, tile, packed, queries + first, row, bounds);
    });
  }
}

}  // namespace
}  // namespace adawidth
