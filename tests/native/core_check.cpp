// Checks every instruction set against double precision, without Python, so that it can run under
// sanitizers and emulators. Buffers are exactly sized: a read past a row's end is caught.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>

#include "batch.h"
#include "dispatch.h"
#include "encode.h"

using namespace adawidth;

namespace {

constexpr size_t kRows = 150, kQueries = 5;
std::mt19937 generator(0);
size_t checks = 0;

void expect(bool holds, const char* what, size_t width) {
  ++checks;
  if (holds) return;
  std::printf("FAILED on %s at width %zu: %s\n", kernels().name, width, what);
  std::exit(1);
}

double from_half(uint16_t half) {
  const int exponent = half >> 10 & 31, fraction = half & 1023;
  return (half >> 15 ? -1 : 1) *
         (exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24));
}

template <class T>
Matrix view(const std::vector<T>& values, size_t columns) {
  return {reinterpret_cast<const char*>(values.data()),
          values.size() / columns,
          columns,
          sizeof(T),
          ptrdiff_t(columns * sizeof(T)),
          sizeof(T)};
}

template <class T>
Column column(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), nullptr, SIZE_MAX,
          ptrdiff_t(values.size() * sizeof(T) / kRows)};
}

std::vector<float> decaying(size_t rows, size_t width) {
  std::normal_distribution<float> normal;
  std::vector<float> values(rows * width);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = normal(generator) / (1 + i % width / 20.0f);
  return values;
}

std::vector<float> reflections(size_t count, size_t width) {
  std::vector<float> vectors(count * width);
  for (size_t j = 0; j < count; ++j)
    for (size_t at = j; at < width; ++at)
      vectors[j * width + at] = at == j ? 1 : (int(generator() % 33) - 16) / 4096.0f;
  return vectors;
}

struct Top {
  std::vector<float> scores;
  std::vector<int64_t> rows;
  bool operator==(const Top& other) const { return scores == other.scores && rows == other.rows; }
};

template <class Run>
Top top(Run run, const Corpus& corpus, const Plan& plan, const Batch& batch, size_t k) {
  Top found{std::vector<float>(kQueries * k), std::vector<int64_t>(kQueries * k)};
  run(corpus, plan, batch, {k, found.scores.data(), found.rows.data()});
  return found;
}

// Every score of a full pass is within `tolerance` of value(row, j) . query in double.
template <class Value>
void expect_scores(const Corpus& corpus, const Batch& batch, const std::vector<float>& queries,
                   double tolerance, Value value) {
  const size_t width = corpus.width;
  const Top all = top(rerank, corpus, {}, batch, kRows);
  for (size_t i = 0; i < all.rows.size(); ++i) {
    double sum = 0, query_squares = 0, row_squares = 0;
    for (size_t j = 0; j < width; ++j) {
      const double q = queries[i / kRows * width + j], x = value(all.rows[i] * width + j);
      sum += q * x, query_squares += q * q, row_squares += x * x;
    }
    const double norms = std::sqrt(query_squares * row_squares);
    const double found = all.scores[i] * (corpus.cosine ? norms : 1);
    expect(std::abs(found - sum) <= tolerance * norms, "a score differs from double's", width);
    expect(i % kRows == 0 || all.scores[i] <= all.scores[i - 1], "scores are out of order", width);
  }
}

void check(size_t width, bool cosine) {
  const std::vector<float> docs = decaying(kRows, width), queries = decaying(kQueries, width);
  std::vector<int64_t> candidates(kQueries * (kRows + 3));
  for (size_t i = 0; i < candidates.size(); ++i) candidates[i] = int64_t(i % (kRows + 1)) - 1;
  const Batch batch{view(queries, width), false, view(candidates, kRows + 3), false, 2};

  const size_t count = std::min<size_t>(width, 19), bands = sketch_bands(width);
  const Rotation rotation(reflections(count, width).data(), count, width);
  std::vector<uint16_t> rows(kRows * width);
  std::vector<float> norms(kRows), scales(width + kBandBytes, 1);
  std::vector<char> head(kRows * kBandBytes), rest(bands ? head.size() * (bands - 1) : 0);
  encode_rows(rotation, view(docs, width), width, cosine, 2, reinterpret_cast<char*>(rows.data()),
              norms.data());
  if (bands) sketch_rows(view(rows, width), scales.data(), 2, head.data(), rest.data());

  const Matrix floats = view(docs, width), halves = view(rows, width);
  const auto original = [&](size_t at) { return docs[at]; };
  expect_scores(Corpus::of(floats, cosine), batch, queries, 2e-6, original);
  expect_scores(Corpus::of(halves, cosine), batch, queries, 2e-6,
                [&](size_t at) { return from_half(rows[at]); });

  Corpus store{kRows,         width, cosine,       column(rows), nullptr,      &rotation,
               column(norms), bands, column(head), column(rest), scales.data()};
  expect_scores(store, batch, queries, 6e-4, original);
  const Top all = top(rerank, store, {}, batch, kRows);
  Forest stump{1, 1, 1, {0}, {0.0f}, {1.0f, 1.0f}};
  for (const size_t sketched : {bands, size_t{0}}) {
    store.bands = sketched;
    for (const size_t k : {1, 10, 20, 50}) {
      Top expected;
      for (size_t i = 0; i < all.rows.size(); ++i)
        if (i % kRows < k)
          expected.scores.push_back(all.scores[i]), expected.rows.push_back(all.rows[i]);
      const Plan cautious{Plan::Kind::kCascade, {std::min(width, kBandCodes)}, {10}, {}};
      expect(top(rerank, store, {}, batch, k) == expected, "Exact is not a full pass", width);
      expect(top(rerank, store, cautious, batch, k) == expected, "a cascade lost rows", width);
      expect(top(search, store, {}, {batch.queries, false, {}, true, 2}, k) == expected,
             "search is not a full pass", width);
      if (width == 1) continue;
      const Top routed =
          top(rerank, store, {Plan::Kind::kRouter, {width / 2, width}, {}, stump}, batch, k);
      for (size_t i = 0; i < routed.scores.size(); ++i)
        expect(std::abs(routed.scores[i] - expected.scores[i]) < 1e-3, "extended sums differ",
               width);
    }
  }
}

}  // namespace

// With an argument, fails unless that is the best instruction set available.
int main(int argc, char** argv) {
  expect(argc < 2 || available_isas().front() == argv[1], "another instruction set was chosen", 0);
  for (const std::string& isa : available_isas()) {
    use_isa(isa);
    for (const size_t width : {1, 3, 7, 17, 33, 124, 125, 250, 385, 769, 1301})
      for (const bool cosine : {false, true}) check(width, cosine);
    std::printf("%s: %zu checks hold\n", isa.c_str(), std::exchange(checks, 0));
  }
}
