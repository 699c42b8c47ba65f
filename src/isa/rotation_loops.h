// Applies blocks of reflections to one vector, or to several that then share each load.
// A vector's result is the same either way.
#pragma once

#include "vectors.h"

namespace adawidth {
namespace {

template <size_t kCount>
void reflect_together(const ReflectionBlock* blocks, size_t block_count, float* const* vectors,
                      size_t length, Fetches& pending) {
  constexpr size_t kAtOnce = kCount > 1 ? 4 : kBlock;  // reflections whose sums fit the registers
  float* x[kCount];
  for (size_t q = 0; q < kCount; ++q) x[q] = vectors[q];
  Fetches fetches = pending;  // a copy stays in registers

  for (const ReflectionBlock* block = blocks; block < blocks + block_count; ++block) {
    const auto each_run = [&](auto visit) {
      const char* halves = block->halves;
      for (size_t run = block->start; run < length; run += kRun, halves += 2 * kBlock * kRun) {
        if (fetches.next != fetches.end) __builtin_prefetch(*fetches.next++);
        visit(run, halves);
      }
    };
    const auto reflection = [](const char* halves, size_t j, size_t lane) {
      return load_halves(halves + 2 * (j * kRun + lane));
    };

    Floats4 dots[kCount][kBlock / 4];
#pragma GCC unroll 2
    for (size_t first = 0; first < kBlock; first += kAtOnce) {
      Floats sums[kCount][kAtOnce] = {};
      each_run([&](size_t run, const char* halves) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < kRun; lane += kLanes) {
#pragma GCC unroll 8
          for (size_t j = 0; j < kAtOnce; ++j) {
            const Floats v = reflection(halves, first + j, lane);
#pragma GCC unroll 4
            for (size_t q = 0; q < kCount; ++q)
              sums[q][j] = multiply_add(v, load<Floats>(x[q] + run + lane), sums[q][j]);
          }
        }
      });
#pragma GCC unroll 4
      for (size_t q = 0; q < kCount; ++q)
        for (size_t j = 0; j < kAtOnce; j += 4)
          dots[q][(first + j) / 4] =
              sum_each(sums[q][j], sums[q][j + 1], sums[q][j + 2], sums[q][j + 3]);
    }

    float amounts[kCount][kBlock];
#pragma GCC unroll 8
    for (size_t part = 0; part < kCount * kBlock / 4; ++part) {
      const size_t q = part * 4 / kBlock, j = part * 4 % kBlock;
      const auto term = [&](size_t i) {
        return load<Floats4>(block->mixing[i] + j) * dots[q][i / 4][i % 4];
      };
      const Floats4 mixed =
          ((term(0) + term(1)) + (term(2) + term(3))) + ((term(4) + term(5)) + (term(6) + term(7)));
      store(amounts[q] + j, mixed);
    }

    each_run([&](size_t run, const char* halves) {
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
            values[q][i] = multiply_add(v, splat(amounts[q][j]), values[q][i]);
        }
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kCount * kVectors; ++i)
        store(x[i / kVectors] + run + i % kVectors * kLanes, values[i / kVectors][i % kVectors]);
    });
  }
  pending = fetches;
}

void reflect(const ReflectionBlock* blocks, size_t block_count, float* const* vectors, size_t count,
             size_t length, Fetches fetches) {
  constexpr size_t kMost = kLanes == 16 ? kRotatedAtOnce : 2;  // whose runs fit the registers
  for (; count >= kMost; count -= kMost, vectors += kMost)
    reflect_together<kMost>(blocks, block_count, vectors, length, fetches);
  for (; count; --count, ++vectors)
    reflect_together<1>(blocks, block_count, vectors, length, fetches);
}

}  // namespace
}  // namespace adawidth
