// Loops that add one band of scattered rows to partial sums, four rows at a time.
// A row's sum does not depend on its neighbours or its place among the four.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

inline void prefetch(const char* from, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kLine) __builtin_prefetch(from + at);
}

// About 48 lines in flight keep the memory system full without evicting each other.
inline size_t rows_ahead(size_t bytes) {
  return bytes > 12 * kLine ? 4 : bytes > 2 * kLine ? 48 * kLine / bytes : 24;
}

inline void add_to(float* sums, Floats4 values) { store(sums, load<Floats4>(sums) + values); }

template <class Element>
inline Floats load_values(const char* from) {
  if constexpr (sizeof(Element) == 2) return load_halves(from);
  return load<Floats>(from);
}

// `count` < kLanes values, then zeros.
template <class Element>
inline Floats load_few(const void* from, size_t count) {
  char padded[kLanes * sizeof(Element)] = {};
  std::memcpy(padded, from, count * sizeof(Element));
  return load_values<Element>(padded);
}

template <class Element, bool kSquares>
void dot_rows(const float* query, const char* const* rows, size_t count, size_t start, size_t stop,
              float* sums, float* squares) {
  constexpr size_t kSize = sizeof(Element), kStep = 32;
  const size_t bytes = (stop - start) * kSize, last_byte = stop * kSize - 1;
  const size_t ahead = rows_ahead(bytes);
  const size_t rest = (stop - start) % kLanes;
  const Ints fresh = lane_numbers() >= int32_t(kLanes - rest);
  for (size_t i = 0; i < ahead && i < count; ++i) {
    prefetch(rows[i] + start * kSize, bytes);
    __builtin_prefetch(rows[i] + last_byte);
  }
  for (size_t i = 0; i < count; i += 4) {
    const char* const* later = rows + i + ahead;
    Floats sum[4][2] = {}, square[4] = {};
    const auto add = [&](size_t chain, Floats weights, auto values_of) {
#pragma GCC unroll 4
      for (size_t r = 0; r < 4; ++r) {
        const Floats values = values_of(rows[i + r]);
        sum[r][chain] = multiply_add(weights, values, sum[r][chain]);
        if constexpr (kSquares) square[r] = multiply_add(values, values, square[r]);
      }
    };
    const auto add_vector = [&](size_t chain, size_t j) {
      add(chain, load<Floats>(query + j),
          [j](const char* row) { return load_values<Element>(row + j * kSize); });
    };
    size_t j = start;
    for (; j + kStep <= stop; j += kStep) {
      for (size_t r = 0; r < 4; ++r) prefetch(later[r] + j * kSize, kStep * kSize);
#pragma GCC unroll 8
      for (size_t v = 0; v < kStep / kLanes; ++v) add_vector(v % 2, j + v * kLanes);
    }
    for (size_t r = 0; r < 4; ++r) {
      prefetch(later[r] + j * kSize, (stop - j) * kSize);
      __builtin_prefetch(later[r] + last_byte);
    }
    for (; j + kLanes <= stop; j += kLanes) add_vector(0, j);
    if (rest && j > start) {
      // Reread the band's last whole vector, so that nothing past the row is touched.
      const size_t from = stop - kLanes;
      add(1, load<Floats>(query + from), [&](const char* row) {
        return Floats(Ints(load_values<Element>(row + from * kSize)) & fresh);
      });
    } else if (rest) {
      add(1, load_few<float>(query + j, rest),
          [&](const char* row) { return load_few<Element>(row + j * kSize, rest); });
    }
    add_to(sums + i, sum_each(sum[0][0] + sum[0][1], sum[1][0] + sum[1][1], sum[2][0] + sum[2][1],
                              sum[3][0] + sum[3][1]));
    if constexpr (kSquares)
      add_to(squares + i, sum_each(square[0], square[1], square[2], square[3]));
  }
}

template <class Element>
void dot(const float* query, const char* const* rows, size_t count, size_t start, size_t stop,
         float* sums, float* squares) {
  if (start == stop) return;
  (squares ? dot_rows<Element, true> : dot_rows<Element, false>)(query, rows, count, start, stop,
                                                                 sums, squares);
}

inline Words4 load_trailers(const char* const* bands, size_t offset = 0) {
  const auto trailer = [&](size_t r) { return load<uint32_t>(bands[r] + offset + kBandCodes); };
  return Words4{trailer(0), trailer(1), trailer(2), trailer(3)};
}

// write(place, values) either adds or sets.
template <class Write>
inline void write_band(const QueryBand& query, Ints4 totals, Words4 trailers, Partials out,
                       size_t i, Write write) {
  const Floats4 steps = Floats4(trailers << 16);
  write(out.sums + i, __builtin_convertvector(totals, Floats4) * query.unit * steps);
  write(out.errors + i, steps * query.error);
  store(out.tails + i, trailers & 0xffff0000);
}

inline Ints band_products(const QueryBand& query, const char* band) {
  Ints sums{};
#pragma GCC unroll 16
  for (size_t j = 0; j < kBandBytes; j += kCodesAtOnce)
    sums = add_products(load_codes(band + j), query.codes + j, sums);
  return sums;
}

void dot_one_band(const QueryBand& query, const char* const* bands, size_t count, Partials out) {
  constexpr size_t kAhead = 16;
  const QueryBand weights = query;  // a copy cannot alias the sums, so it stays in registers
  for (size_t i = 0; i < kAhead && i < count; ++i) prefetch(bands[i], kBandBytes);
  for (size_t i = 0; i < count; i += 4) {
    const auto products = [&](size_t r) {
      // The second line waits until the first has brought in the page's address.
      __builtin_prefetch(bands[i + r + kAhead]);
      __builtin_prefetch(bands[i + r + kAhead / 2] + kLine);
      return band_products(weights, bands[i + r]);
    };
    const Ints4 totals = sum_each(products(0), products(1), products(2), products(3));
    write_band(weights, totals, load_trailers(bands + i), out, i, add_to);
  }
}

void dot_sketch(const QueryBand* query, size_t span, const char* const* bands, size_t count,
                Partials out) {
  if (span == 1) return dot_one_band(*query, bands, count, out);
  const size_t ahead = rows_ahead(span * kBandBytes);
  for (size_t i = 0; i < ahead && i < count; ++i) prefetch(bands[i], span * kBandBytes);
  for (size_t i = 0; i < count; i += 4) {
    for (size_t band = 0, offset = 0; band < span; ++band, offset += kBandBytes) {
      const auto products = [&](size_t r) {
        prefetch(bands[i + r + ahead] + offset, kBandBytes);
        return band_products(query[band], bands[i + r] + offset);
      };
      const Ints4 totals = sum_each(products(0), products(1), products(2), products(3));
      write_band(query[band], totals, load_trailers(bands + i, offset), out, i, add_to);
    }
  }
}

// For rows in the cache, where unpacking their codes costs as much as multiplying them.
void sketch_together(const QueryBand* const* queries, const char* const* bands, size_t count,
                     const Partials* out) {
  QueryBand weights[kTogether];
  Partials outs[kTogether];
  for (size_t q = 0; q < kTogether; ++q) weights[q] = *queries[q], outs[q] = out[q];
  for (size_t i = 0; i < count; i += 4) {
    Ints sums[kTogether][4] = {};
    const char* const rows[] = {bands[i], bands[i + 1], bands[i + 2], bands[i + 3]};
#pragma GCC unroll 2
    for (size_t r = 0; r < 4; r += 2) {
#pragma GCC unroll 16
      for (size_t j = 0; j < kBandBytes; j += kCodesAtOnce) {
        const auto codes = load_codes(rows[r] + j), next = load_codes(rows[r + 1] + j);
        for (size_t q = 0; q < kTogether; ++q) {
          sums[q][r] = add_products(codes, weights[q].codes + j, sums[q][r]);
          sums[q][r + 1] = add_products(next, weights[q].codes + j, sums[q][r + 1]);
        }
      }
    }
    const Words4 trailers = load_trailers(bands + i);
#pragma GCC unroll 4
    for (size_t q = 0; q < kTogether; ++q) {
      const Ints4 totals = sum_each(sums[q][0], sums[q][1], sums[q][2], sums[q][3]);
      write_band(weights[q], totals, trailers, outs[q], i, store<Floats4>);
    }
  }
}

}  // namespace
}  // namespace adawidth
