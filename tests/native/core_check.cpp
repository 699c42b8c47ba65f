// Checks every instruction set against double precision, without Python, so that it can run under
// sanitizers and emulators. Buffers are exactly sized: a read past a row's end is caught.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <utility>

#include "dispatch.h"
#include "encode.h"
#include "rerank.h"
#include "search.h"

using namespace adawidth;

namespace {

constexpr size_t kRows = 700, kQueries = 9;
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

// Every row once, with some padding and repeats.
const std::vector<int64_t> kCandidates = [] {
  std::vector<int64_t> rows(kQueries * (kRows + 3));
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = int64_t(i % (kRows + 1)) - 1;
  return rows;
}();

Top reranked(const Corpus& corpus, const Program& program, const Batch& batch, size_t k) {
  Top found{std::vector<float>(kQueries * k), std::vector<int64_t>(kQueries * k)};
  rerank(corpus, program, batch, {view(kCandidates, kRows + 3)},
         {k, found.scores.data(), found.rows.data()});
  return found;
}

Top searched(const Corpus& corpus, const Program& program, const Batch& batch, size_t k) {
  Top found{std::vector<float>(batch.queries.rows * k),
            std::vector<int64_t>(batch.queries.rows * k)};
  search(corpus, program, batch, {}, {k, found.scores.data(), found.rows.data()});
  return found;
}

Top first_of(const Top& all, size_t queries, size_t k) {
  Top top;
  for (size_t i = 0; i < queries * kRows; ++i) {
    if (i % kRows >= k) continue;
    top.scores.push_back(all.scores[i]);
    top.rows.push_back(all.rows[i]);
  }
  return top;
}

Program gated(size_t width, Source source, std::vector<size_t> stops, Rule rule, float factor = 1) {
  Program program;
  for (const size_t stop : stops) program.stages.push_back({source, stop, rule, factor});
  program.stages.push_back({Source::kWhole, width, Rule::kSelect});
  if (rule == Rule::kMargin)
    program.otherwise = std::make_shared<Program>(Program{{program.stages.back()}});
  return program;
}

// Every score of a full pass is within `tolerance` of that of value(row, j) and the query in
// double.
template <class Value>
Top expect_scores(const Corpus& corpus, const Batch& batch, const std::vector<float>& queries,
                  double tolerance, Value value) {
  const size_t width = corpus.width();
  const Top all = reranked(corpus, gated(width, Source::kPrefix, {}, Rule::kBound), batch, kRows);
  for (size_t i = 0; i < all.rows.size(); i += 7) {
    double sum = 0, query_squares = 0, row_squares = 0;
    for (size_t j = 0; j < width; ++j) {
      const double q = queries[i / kRows * width + j], x = value(all.rows[i] * width + j);
      sum += q * x;
      query_squares += q * q;
      row_squares += x * x;
    }
    double size = std::sqrt(query_squares * row_squares);
    const double found = all.scores[i] * (corpus.metric == Metric::kCosine ? size : 1);
    if (corpus.metric == Metric::kL2) {
      size = 2 * (query_squares + row_squares);
      sum = 2 * sum - size / 2;
    }
    expect(std::abs(found - sum) <= tolerance * size, "a score differs from double's", width);
    expect(i % kRows == 0 || all.scores[i] <= all.scores[i - 1], "scores are out of order", width);
  }
  return all;
}

// Planes of every size and of both kinds of code.
Sketch some_sketch(size_t width, Metric metric) {
  std::vector<Sketch::PlaneLayout> layouts;
  for (const auto& [bytes, bits] : {std::pair{32, 2}, {64, 4}, {64, 4}, {128, 2}, {256, 4}}) {
    const size_t count =
        std::min(width, Sketch::shape_of(layouts.size(), bytes, bits, metric).capacity());
    layouts.push_back({size_t(bytes), size_t(bits), layouts.size() == 2 ? width - count : 0,
                       std::vector<float>(count, 0.5f), std::vector<float>(width, 0.25f)});
  }
  return Sketch(metric, std::vector<float>(width, 0.01f), layouts);
}

void check(size_t width, Metric metric) {
  const std::vector<float> docs = decaying(kRows, width), queries = decaying(kQueries, width);
  const Batch batch{view(queries, width), false, 2}, single{batch.queries.only(0), false, 2};
  std::vector<uint16_t> halves(docs.size());
  kernels().narrow(docs.data(), docs.size(), reinterpret_cast<char*>(halves.data()));
  const Matrix plain_floats = view(docs, width), plain_halves = view(halves, width);
  const auto original = [&](size_t at) { return docs[at]; };
  expect_scores(Corpus::of(plain_floats, metric), batch, queries, 2e-6, original);
  expect_scores(Corpus::of(plain_halves, metric), batch, queries, 2e-6,
                [&](size_t at) { return from_half(halves[at]); });

  const size_t count = std::min<size_t>(width, 19);
  const Rotation rotation(reflections(count, width).data(), count, width);
  const RowFormat format{width, width > 64 ? size_t{64} : 0, (width + 2) / 3};
  const Sketch sketch = some_sketch(width, metric);
  std::vector<char> heads(kRows * format.head_bytes() + !format.head),
      bodies(kRows * format.body_bytes());
  std::vector<float> norms(kRows);
  std::vector<std::vector<char>> planes;
  EncodedRows out{heads.data(), bodies.data(), norms.data(), {}};
  Corpus store{kRows,          metric,  format, column(heads),
               column(bodies), nullptr, false,  &rotation,
               column(norms),  &sketch, {}};
  for (size_t p = 0; p < sketch.planes(); ++p) {
    out.planes.push_back(planes.emplace_back(kRows * sketch.shape(p).bytes).data());
    store.planes.push_back(column(planes.back()));
  }
  encode_rows({&rotation, metric == Metric::kCosine, format, &sketch}, plain_floats, 2, out);

  const Top all = expect_scores(store, batch, queries, 6e-4, original);
  Program grown = gated(width, Source::kSketch, {1, 4}, Rule::kMargin, 3);
  grown.newest = kRows / 5;
  for (const Program& program : {gated(width, Source::kSketch, {2, 3, 5}, Rule::kBound), grown,
                                 gated(width, Source::kSketch, {5}, Rule::kInterval),
                                 gated(width, Source::kSketch, {1, 4}, Rule::kMargin, 3),
                                 gated(width, Source::kPrefix, {(width + 1) / 2}, Rule::kBound)}) {
    for (const size_t k : {1, 50}) {
      expect(reranked(store, program, batch, k) == first_of(all, kQueries, k),
             "rerank is not a full pass", width);
      expect(searched(store, program, batch, k) == first_of(all, kQueries, k),
             "search is not a full pass", width);
      expect(searched(store, program, single, k) == first_of(all, 1, k),
             "one query's search differs", width);
    }
  }
  if (width == 1) return;
  const Router router{{width / 2, width}, {1, 1, 1, {0}, {0.0f}, {1.0f, 1.0f}}, 0};
  const Program widening{
      {{Source::kPrefix, width / 2, Rule::kRoute}, {Source::kPrefix, width, Rule::kSelect}},
      router};
  const Top routed = reranked(store, widening, batch, 10), expected = first_of(all, kQueries, 10);
  for (size_t i = 0; i < routed.scores.size(); ++i)
    expect(std::abs(routed.scores[i] - expected.scores[i]) < 0.02, "extended sums differ", width);
}

}  // namespace

// With an argument, fails unless that is the best instruction set available.
int main(int argc, char** argv) {
  expect(argc < 2 || available_isas().front() == argv[1], "another instruction set was chosen", 0);
  for (const std::string& isa : available_isas()) {
    use_isa(isa);
    for (const size_t width : {1, 3, 17, 65, 121, 250, 769})
      for (const Metric metric : {Metric::kInnerProduct, Metric::kCosine, Metric::kL2})
        check(width, metric);
    std::printf("%s: %zu checks hold\n", isa.c_str(), std::exchange(checks, 0));
  }
}
