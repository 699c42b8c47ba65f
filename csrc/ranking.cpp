// Binds the calls that score documents. Each takes the documents, the queries, whether those are
// prepared, and the most threads to use.
#include "documents.h"
#include "ranker.h"
#include "rerank.h"
#include "search.h"

namespace adawidth::binding {
namespace {

Batch make_batch(const py::array& queries, bool prepared, size_t threads) {
  return {floats(queries, "queries"), prepared, threads};
}

Candidates make_candidates(const py::array& rows, bool skip_missing) {
  return {integers(rows, "candidates"), skip_missing};
}

Filter make_filter(const std::optional<Dense<int64_t>>& allowed,
                   const std::optional<py::array>& excluded) {
  static const int64_t nothing = 0;
  Filter filter;
  if (allowed) {
    filter.allowed_count = allowed->size();
    filter.allowed = filter.allowed_count ? allowed->data() : &nothing;
  }
  if (excluded) filter.excluded = integers(*excluded, "exclude");
  return filter;
}

// Calls run(ranking) without the GIL, and returns the scores and rows that it wrote.
template <class Run>
py::tuple ranked(const Batch& batch, size_t k, Run run) {
  Dense<float> scores = per_row<float>(batch.queries, k);
  Dense<int64_t> rows = per_row<int64_t>(batch.queries, k);
  const Ranking out{k, scores.mutable_data(), rows.mutable_data()};
  {
    py::gil_scoped_release unlocked;
    run(out);
  }
  return py::make_tuple(scores, rows);
}

py::tuple rerank_batch(const Documents& documents, const py::array& queries, bool prepared,
                       size_t threads, const Program& program, const py::array& rows, size_t k,
                       bool skip_missing) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Candidates candidates = make_candidates(rows, skip_missing);
  return ranked(batch, k, [&](const Ranking& out) {
    rerank(documents.corpus(), program, batch, candidates, out);
  });
}

py::tuple explain_batch(const Documents& documents, const py::array& queries, bool prepared,
                        size_t threads, const Program& program, const py::array& rows, size_t k,
                        bool skip_missing) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Candidates candidates = make_candidates(rows, skip_missing);
  const size_t count = batch.queries.rows;
  Dense<double> mean_widths(count);
  Dense<int64_t> bytes_read(count), pages_read(count);
  Dense<bool> fell_back(count);
  const Explainer explain = [widths = mean_widths.mutable_data(), bytes = bytes_read.mutable_data(),
                             pages = pages_read.mutable_data(),
                             fallbacks = fell_back.mutable_data()](size_t i, Trace& trace,
                                                                   bool fallback) {
    widths[i] = trace.mean_width();
    bytes[i] = trace.bytes_read();
    pages[i] = trace.pages_read();
    fallbacks[i] = fallback;
  };
  ranked(batch, k, [&](const Ranking& out) {
    rerank(documents.corpus(), program, batch, candidates, out, explain);
  });
  return py::make_tuple(mean_widths, bytes_read, pages_read, fell_back);
}

// The lines that a call read, for benchmarks to touch again.
struct Reads {
  std::vector<Span> lines;
};

Reads record_reads(const Documents& documents, const py::array& queries, const Program& program,
                   const py::array& rows, size_t k) {
  const Batch batch = make_batch(queries, false, 1);
  const Candidates candidates = make_candidates(rows, false);
  Reads reads;
  ranked(batch, k, [&](const Ranking& out) {
    rerank(documents.corpus(), program, batch, candidates, out, [&](size_t, Trace& trace, bool) {
      reads.lines.insert(reads.lines.end(), trace.lines().begin(), trace.lines().end());
    });
  });
  return reads;
}

py::tuple search_batch(const Documents& documents, const py::array& queries, bool prepared,
                       size_t threads, const Program& program, size_t k,
                       const std::optional<Dense<int64_t>>& allowed,
                       const std::optional<py::array>& excluded, bool by_estimates) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Filter filter = make_filter(allowed, excluded);
  return ranked(batch, k, [&](const Ranking& out) {
    (by_estimates ? search_estimates : search)(documents.corpus(), program, batch, filter, out);
  });
}

// None if there are more than `limit` results.
py::object search_range(const Documents& documents, const py::array& queries, bool prepared,
                        size_t threads, const Program& program, float floor, size_t limit,
                        const std::optional<Dense<int64_t>>& allowed,
                        const std::optional<py::array>& excluded) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Filter filter = make_filter(allowed, excluded);
  std::vector<std::vector<Hit>> found;
  try {
    py::gil_scoped_release unlocked;
    found = range_search(documents.corpus(), program, batch, filter, floor, limit);
  } catch (const std::length_error&) {
    return py::none();
  }
  Dense<int64_t> offsets(found.size() + 1);
  int64_t* ends = offsets.mutable_data();
  ends[0] = 0;
  for (size_t i = 0; i < found.size(); ++i) ends[i + 1] = ends[i] + found[i].size();
  Dense<float> scores(ends[found.size()]);
  Dense<int64_t> rows(scores.size());
  float* score = scores.mutable_data();
  int64_t* row = rows.mutable_data();
  for (std::vector<Hit>& hits : found) {
    score = std::transform(hits.begin(), hits.end(), score, score_of);
    row = std::transform(hits.begin(), hits.end(), row, row_of);
    std::vector<Hit>().swap(hits);
  }
  return py::make_tuple(offsets, scores, rows);
}

Dense<float> score_band(const Documents& documents, const py::array& queries, bool prepared,
                        size_t threads, const py::array& rows, size_t start, size_t stop,
                        bool skip_missing) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Candidates candidates = make_candidates(rows, skip_missing);
  Dense<float> sums = per_row<float>(candidates.rows, candidates.rows.columns);
  float* out = sums.mutable_data();
  {
    py::gil_scoped_release unlocked;
    score(documents.corpus(), batch, candidates, start, stop, out);
  }
  return sums;
}

Dense<float> estimate_stages(const Documents& documents, const py::array& queries, bool prepared,
                             size_t threads, const Program& program, const py::array& rows) {
  const Batch batch = make_batch(queries, prepared, threads);
  const Candidates candidates = make_candidates(rows, true);
  program.check(documents.corpus());
  Dense<float> both(
      {size_t{2}, program.stages.size() - 1, candidates.rows.rows, candidates.rows.columns});
  float *sums = both.mutable_data(), *bounds = sums + both.size() / 2;
  {
    py::gil_scoped_release unlocked;
    estimate(documents.corpus(), program, batch, candidates, sums, bounds);
  }
  return both;
}

// The checks that the calls above make as they go, for back ends that score elsewhere.
void check_queries(const py::array& queries, size_t dim, const std::string& metric) {
  const Batch batch = make_batch(queries, true, 1);
  Corpus corpus;
  corpus.format.width = dim;
  corpus.metric = metric_named(metric);
  batch.check(corpus);
  Query query;
  for (size_t i = 0; i < batch.queries.rows; ++i) query.load(corpus, batch.queries, i, true, false);
}

void check_candidates(const py::array& rows, size_t size, const std::optional<py::array>& removed,
                      bool plain) {
  const Matrix candidates = integers(rows, "candidates");
  Corpus corpus;
  corpus.size = std::min(size, kMaxRows);
  corpus.plain = plain ? &candidates : nullptr;  // only for the wording of errors
  if (removed)
    corpus.removed =
        reinterpret_cast<const uint8_t*>(bytes_of(*removed, (size + 7) / 8, "removed"));
  Shortlist shortlist;
  shortlist.start(corpus, candidates.columns, nullptr);
  for (size_t i = 0; i < candidates.rows; ++i) shortlist.take(candidates, i, false);
}

}  // namespace

void bind_ranking(py::module_& module) {
  module.attr("MAX_NORM") = kMaxNorm;
  module.attr("MAX_DISTANCE") = kMaxDistance;
  module.attr("UNDERFLOW") = kUnderflow;
  module.attr("LIKELY_GAIN") = kLikelyGain;
  module.def("rounding_at", rounding_at);
  py::class_<Reads>(module, "Reads")
      .def(py::init(&record_reads), py::keep_alive<1, 2>())
      .def("touch", [](const Reads& reads) { touch(reads.lines); });
  module.def("rerank", rerank_batch);
  module.def("explain", explain_batch);
  module.def("search", search_batch);
  module.def("pool_limit", pool_limit);
  module.def("range_search", search_range);
  module.def("score", score_band);
  module.def("estimate", estimate_stages);
  module.def("check_queries", check_queries);
  module.def("check_candidates", check_candidates);
}

}  // namespace adawidth::binding
