// Loops over one query or row: rotation, quantisation and conversion.
#pragma once

#include "band_loops.h"

namespace adawidth {
namespace {

// Rotation is bound by arithmetic and the first band by memory, so the rotation's loops fetch that
// band at an even pace and the two overlap.
class PacedFetch {
 public:
  PacedFetch(Lookahead lookahead, size_t ticks)
      : next_(lookahead.rows), end_(next_ + lookahead.count), bytes_(lookahead.bytes) {
    rate_ = (lookahead.count << 16) / (ticks + 1) + 1;
    if (rate_ > 1 << 16) rate_ = 1 << 16;  // any faster and the fetches would stall the arithmetic
  }

  void tick() {
    credit_ += rate_;
    if (credit_ < 1 << 16 || next_ == end_) return;
    credit_ -= 1 << 16;
    const char* row = *next_++;
    __builtin_prefetch(row, 0, 2);
    __builtin_prefetch(row + bytes_ - 1, 0, 2);
  }

 private:
  const char* const* next_;
  const char* const* end_;
  size_t bytes_, rate_, credit_ = 0;
};

// Calls visit(position, words) for each pair of vectors x[position], x[position + 16].
template <class Visit>
inline void each_pair(const ReflectionBlock& block, size_t length, PacedFetch& fetch, Visit visit) {
  const uint32_t* words = block.words;
  for (size_t run = block.start; run < length; run += kRun, words += kBlock * kRun / 2) {
    fetch.tick();
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kRun / 2; lane += kLanes) visit(run + lane, words + lane);
  }
}

void reflect(const ReflectionBlock* blocks, size_t count, float* x, size_t length,
             Lookahead lookahead) {
  constexpr size_t kHalf = kRun / 2;
  size_t ticks = 0;
  for (size_t b = 0; b < count; ++b) ticks += 2 * (length - blocks[b].start) / kRun;
  PacedFetch fetch(lookahead, ticks);
  for (const ReflectionBlock* block = blocks; block < blocks + count; ++block) {
    Floats sums[kBlock] = {};
    each_pair(*block, length, fetch, [&](size_t at, const uint32_t* words) {
      const Floats low = load<Floats>(x + at), high = load<Floats>(x + at + kHalf);
#pragma GCC unroll 8
      for (size_t j = 0; j < kBlock; ++j) {
        const Words pair = load<Words>(words + j * kHalf);
        sums[j] = multiply_add(Floats(pair << 16), low, sums[j]);
        sums[j] = multiply_add(Floats(pair & 0xffff0000), high, sums[j]);
      }
    });
    const Floats4 dots[] = {sum_each(sums[0], sums[1], sums[2], sums[3]),
                            sum_each(sums[4], sums[5], sums[6], sums[7])};
    Floats amounts[kBlock];
#pragma GCC unroll 2
    for (size_t j = 0; j < kBlock; j += 4) {
      const auto term = [&](size_t i) {
        return load<Floats4>(block->mixing[i] + j) * dots[i / 4][i % 4];
      };
      const Floats4 mixed =
          ((term(0) + term(1)) + (term(2) + term(3))) + ((term(4) + term(5)) + (term(6) + term(7)));
      for (size_t lane = 0; lane < 4; ++lane) amounts[j + lane] = splat(mixed[lane]);
    }
    each_pair(*block, length, fetch, [&](size_t at, const uint32_t* words) {
      Floats low = load<Floats>(x + at), high = load<Floats>(x + at + kHalf);
#pragma GCC unroll 8
      for (size_t j = 0; j < kBlock; ++j) {
        const Words pair = load<Words>(words + j * kHalf);
        low = multiply_add(Floats(pair << 16), amounts[j], low);
        high = multiply_add(Floats(pair & 0xffff0000), amounts[j], high);
      }
      store(x + at, low);
      store(x + at + kHalf, high);
    });
  }
}

// `rounding` is the relative error to allow for in an fp32 sum of the row's products.
void quantise_band(const float* query, const float* scales, float rounding, QueryBand& out) {
  Floats weights[kBandBytes / kLanes], largest{}, total{};
  for (size_t j = 0; j < kBandBytes; j += kLanes) {
    const Ints is_code = lane_numbers() < int32_t(kBandCodes - j);
    const Ints weight = Ints(load<Floats>(query + j) * load<Floats>(scales + j)) & is_code;
    const Floats magnitude = Floats(weight & 0x7fffffff);
    weights[j / kLanes] = Floats(weight);
    largest = larger(largest, magnitude);
    total += magnitude;
  }
  float peak = 1e-30f;
  for (size_t lane = 0; lane < kLanes; ++lane) peak = largest[lane] > peak ? largest[lane] : peak;
  out.unit = peak / 32760;
  const float per_unit = 1 / out.unit;
  for (size_t j = 0; j < kBandBytes; j += kLanes) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const Ints codes = Ints(weights[j / kLanes] * per_unit + 0x1.8p23f) - Ints(splat(0x1.8p23f));
    store(out.codes + j, __builtin_convertvector(codes, Shorts));
  }
  // Each of the row's codes is at most 127 and off by half a step; each of ours by half a unit.
  out.error = sum_each(total, total, total, total)[0] * (0.501f + 128 * rounding) +
              out.unit * (0.51f * 127 * kBandCodes);
}

// In double, so that no finite fp32 input overflows or vanishes.
double sum_squares(const float* values, size_t count) {
  double sums[16] = {};
  size_t i = 0;
  for (; i + 16 <= count; i += 16)
    for (size_t lane = 0; lane < 16; ++lane)
      sums[lane] += double(values[i + lane]) * values[i + lane];
  double total = 0;
  for (; i < count; ++i) total += double(values[i]) * values[i];
  for (size_t lane = 0; lane < 4; ++lane)
    total += (sums[lane] + sums[lane + 4]) + (sums[lane + 8] + sums[lane + 12]);
  return total;
}

void widen(const char* halves, size_t count, float* out) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load_halves(halves + 2 * i));
  if (i == count) return;
  const Floats rest = load_few<uint16_t>(halves + 2 * i, count - i);
  std::memcpy(out + i, &rest, (count - i) * sizeof(float));
}

void narrow(const float* values, size_t count, char* halves) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(halves + 2 * i, to_halves(load<Floats>(values + i)));
  if (i == count) return;
  const Shorts rest = to_halves(load_few<float>(values + i, count - i));
  std::memcpy(halves + 2 * i, &rest, (count - i) * 2);
}

}  // namespace
}  // namespace adawidth
