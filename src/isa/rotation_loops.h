// Applies blocks of reflections to one vector, or to two that then share each load.
// A vector's result is the same either way.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

// Rotation is bound by arithmetic and bands by memory, so the rotation's loops fetch a band as they
// go and the two overlap. Lines go in bursts, which lets their page walks overlap too.
class PacedFetch {
 public:
  // `steps` calls of step() will come, each worth `work` multiply-adds.
  PacedFetch(Lookahead band, size_t steps, size_t work) : band_(band) {
    interval_ = kBurst * kWorkPerLine / work;
    const size_t lines = (steps / interval_ + 1) * kBurst;
    const size_t rows = lines / (round_up(band.bytes, kLine) / kLine + !band.bytes) + 1;
    // Short of time for all rows, take an even spread: the band's own loop overlaps the others.
    row_step_ = rows < band.count ? (band.count << kFraction) / rows : 1 << kFraction;
  }

  void step() {
    if (--wait_) return;
    wait_ = interval_;
    for (size_t line = 0; line < kBurst && row_ >> kFraction < band_.count; ++line) {
      __builtin_prefetch(band_.rows[row_ >> kFraction] + band_.start + offset_, 0, 2);
      offset_ += kLine;
      if (offset_ >= band_.bytes) offset_ = 0, row_ += row_step_;
    }
  }

 private:
  static constexpr size_t kBurst = 8, kFraction = 8;
  Lookahead band_;
  size_t interval_, row_step_, wait_ = 1, row_ = 0, offset_ = 0;
};

template <size_t kCount>
void reflect_together(const ReflectionBlock* blocks, size_t block_count, float* const* vectors,
                      size_t length, Lookahead lookahead) {
  constexpr size_t kAtOnce = kBlock / kCount;  // reflections whose sums fit the registers
  size_t runs = 0;
  for (size_t b = 0; b < block_count; ++b) runs += (length - blocks[b].start) / kRun;
  PacedFetch fetch(lookahead, runs * 2, kCount * kBlock * kRun);
  float* x[kCount];
  for (size_t q = 0; q < kCount; ++q) x[q] = vectors[q];

  for (const ReflectionBlock* block = blocks; block < blocks + block_count; ++block) {
    const auto each_run = [&](auto visit) {
      const char* halves = block->halves;
      for (size_t run = block->start; run < length; run += kRun, halves += 2 * kBlock * kRun)
        visit(run, halves);
    };
    const auto reflection = [](const char* halves, size_t j, size_t lane) {
      return load_halves(halves + 2 * (j * kRun + lane));
    };

    Floats4 dots[kCount][kBlock / 4];
#pragma GCC unroll 2
    for (size_t first = 0; first < kBlock; first += kAtOnce) {
      Floats sums[kCount][kAtOnce] = {};
      each_run([&](size_t run, const char* halves) {
        if ((run / kRun + 1) % kCount == 0) fetch.step();
#pragma GCC unroll 8
        for (size_t lane = 0; lane < kRun; lane += kLanes) {
#pragma GCC unroll 8
          for (size_t j = 0; j < kAtOnce; ++j) {
            const Floats v = reflection(halves, first + j, lane);
            for (size_t q = 0; q < kCount; ++q)
              sums[q][j] = multiply_add(v, load<Floats>(x[q] + run + lane), sums[q][j]);
          }
        }
      });
      for (size_t q = 0; q < kCount; ++q)
        for (size_t j = 0; j < kAtOnce; j += 4)
          dots[q][(first + j) / 4] =
              sum_each(sums[q][j], sums[q][j + 1], sums[q][j + 2], sums[q][j + 3]);
    }

    Floats amounts[kCount][kBlock];
#pragma GCC unroll 4
    for (size_t part = 0; part < kCount * kBlock / 4; ++part) {
      const size_t q = part * 4 / kBlock, j = part * 4 % kBlock;
      const auto term = [&](size_t i) {
        return load<Floats4>(block->mixing[i] + j) * dots[q][i / 4][i % 4];
      };
      const Floats4 mixed =
          ((term(0) + term(1)) + (term(2) + term(3))) + ((term(4) + term(5)) + (term(6) + term(7)));
      for (size_t lane = 0; lane < 4; ++lane) amounts[q][j + lane] = splat(mixed[lane]);
    }

    each_run([&](size_t run, const char* halves) {
      fetch.step();
      constexpr size_t kVectors = kRun / kLanes;
      Floats values[kCount][kVectors];
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount * kVectors; ++i)
        values[i / kVectors][i % kVectors] =
            load<Floats>(x[i / kVectors] + run + i % kVectors * kLanes);
#pragma GCC unroll 8
      for (size_t j = 0; j < kBlock; ++j) {
#pragma GCC unroll 8
        for (size_t i = 0; i < kVectors; ++i) {
          const Floats v = reflection(halves, j, i * kLanes);
          for (size_t q = 0; q < kCount; ++q)
            values[q][i] = multiply_add(v, amounts[q][j], values[q][i]);
        }
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount * kVectors; ++i)
        store(x[i / kVectors] + run + i % kVectors * kLanes, values[i / kVectors][i % kVectors]);
    });
  }
}

void reflect(const ReflectionBlock* blocks, size_t block_count, float* const* vectors, size_t count,
             size_t length, Lookahead lookahead) {
  (count == 2 ? reflect_together<2> : reflect_together<1>)(blocks, block_count, vectors, length,
                                                           lookahead);
}

}  // namespace
}  // namespace adawidth
