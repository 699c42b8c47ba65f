// Binds the documents of a call, and the calls that score them.
#include <pybind11/stl.h>

#include <optional>

#include "arrays.h"
#include "batch.h"
#include "encode.h"

namespace adawidth::binding {
namespace {

// A column's saved rows, then those added since.
using Runs = std::pair<py::array, py::array>;

// A Corpus together with the Python objects that own its memory.
class Documents {
 public:
  Documents(const py::array& docs, bool cosine) : matrix_(floats(docs, "docs")), owners_{docs} {
    corpus_ = Corpus::of(matrix_, cosine);
    check_size();
  }

  Documents(const py::object& rotation, size_t width, bool cosine, const Runs& rows,
            const Runs& norms, const std::optional<std::tuple<Dense<float>, Runs, Runs>>& sketch,
            const std::optional<py::array>& removed)
      : owners_{rotation} {
    corpus_.rotation = &rotation.cast<const Rotation&>();
    if (width < 1 || width > corpus_.rotation->dim())
      throw py::value_error("width is out of range");
    corpus_.width = width;
    corpus_.cosine = cosine;
    corpus_.size = py::len(rows.first) + py::len(rows.second);
    check_size();
    corpus_.rows = column(rows, 2 * width, "rows");
    corpus_.norms = column(norms, sizeof(float), "norms");
    if (removed) {
      const char* bits = hold(*removed, (corpus_.size + 7) / 8, "removed");
      corpus_.removed = reinterpret_cast<const uint8_t*>(bits);
    }
    if (!sketch || !sketch_bands(width)) return;
    const auto& [scales, head, rest] = *sketch;
    bytes_of(scales, width * sizeof(float), "scales");
    scales_.assign(scales.data(), scales.data() + width);
    check_scales(scales_.data(), width);
    scales_.resize(width + kBandBytes);
    corpus_.scales = scales_.data();
    corpus_.bands = sketch_bands(width);
    corpus_.sketch_head = column(head, kBandBytes, "head");
    corpus_.sketch_rest = column(rest, (corpus_.bands - 1) * kBandBytes, "rest");
  }

  Documents(const Documents&) = delete;
  const Corpus& corpus() const { return corpus_; }

 private:
  void check_size() const {
    if (corpus_.size > kMaxRows)
      throw py::value_error("docs has " + std::to_string(corpus_.size) +
                            " rows, above the limit of 2147483647; shard it");
  }

  const char* hold(const py::array& array, size_t size, const char* name) {
    owners_.push_back(array);
    return bytes_of(array, size, name);
  }

  Column column(const Runs& runs, size_t stride, const char* name) {
    const size_t saved_rows = std::min(py::len(runs.first), corpus_.size);
    const char* saved = hold(runs.first, saved_rows * stride, name);
    const char* added = hold(runs.second, (corpus_.size - saved_rows) * stride, name);
    if (saved_rows == 0) return {added, nullptr, SIZE_MAX, ptrdiff_t(stride)};
    return {saved, saved_rows < corpus_.size ? added : nullptr, saved_rows, ptrdiff_t(stride)};
  }

  Matrix matrix_;
  Corpus corpus_;
  std::vector<float> scales_;
  std::vector<py::object> owners_;
};

Batch make_batch(const py::array& queries, bool prepared, const py::array& candidates,
                 bool skip_missing, size_t threads) {
  return {floats(queries, "queries"), prepared, integers(candidates, "candidates"), skip_missing,
          threads};
}

// Runs rerank or search into new arrays.
template <class Run>
py::tuple ranked(Run run, const Documents& documents, const Plan& plan, const Batch& batch,
                 size_t k, std::function<void(size_t, Trace&)> explain = {}) {
  Dense<float> scores = per_row<float>(batch.queries, k);
  Dense<int64_t> rows = per_row<int64_t>(batch.queries, k);
  const Ranking out{k, scores.mutable_data(), rows.mutable_data(), std::move(explain)};
  {
    py::gil_scoped_release unlocked;
    run(documents.corpus(), plan, batch, out);
  }
  return py::make_tuple(scores, rows);
}

py::tuple rerank_batch(const Documents& documents, const Plan& plan, const py::array& queries,
                       bool prepared, const py::array& candidates, size_t k, bool skip_missing,
                       size_t threads) {
  const Batch batch = make_batch(queries, prepared, candidates, skip_missing, threads);
  return ranked(rerank, documents, plan, batch, k);
}

py::tuple explain_batch(const Documents& documents, const Plan& plan, const py::array& queries,
                        bool prepared, const py::array& candidates, size_t k, bool skip_missing,
                        size_t threads) {
  const Batch batch = make_batch(queries, prepared, candidates, skip_missing, threads);
  Dense<double> mean_widths(batch.queries.rows);
  Dense<int64_t> bytes_read(batch.queries.rows);
  ranked(rerank, documents, plan, batch, k,
         [widths = mean_widths.mutable_data(), bytes = bytes_read.mutable_data()](size_t i,
                                                                                  Trace& trace) {
           widths[i] = trace.mean_width(), bytes[i] = trace.bytes_read();
         });
  return py::make_tuple(mean_widths, bytes_read);
}

// The lines that a call read, for benchmarks to touch again.
struct Reads {
  std::vector<Lines> lines;
};

Reads record_reads(const Documents& documents, const Plan& plan, const py::array& queries,
                   const py::array& candidates, size_t k) {
  Reads reads;
  ranked(rerank, documents, plan, make_batch(queries, false, candidates, false, 1), k,
         [&](size_t, Trace& trace) {
           reads.lines.insert(reads.lines.end(), trace.reads().begin(), trace.reads().end());
         });
  return reads;
}

py::tuple search_batch(const Documents& documents, const Plan& plan, const py::array& queries,
                       bool prepared, const std::optional<py::array>& allowed, size_t k,
                       size_t threads) {
  const Matrix rows = allowed ? integers(*allowed, "allow") : Matrix{};
  return ranked(search, documents, plan,
                {floats(queries, "queries"), prepared, rows, true, threads}, k);
}

Dense<float> score_band(const Documents& documents, const py::array& queries, bool prepared,
                        const py::array& candidates, size_t start, size_t stop, bool skip_missing,
                        size_t threads) {
  const Batch batch = make_batch(queries, prepared, candidates, skip_missing, threads);
  Dense<float> sums = per_row<float>(batch.candidates, batch.candidates.columns);
  float* out = sums.mutable_data();
  {
    py::gil_scoped_release unlocked;
    score(documents.corpus(), batch, start, stop, out);
  }
  return sums;
}

}  // namespace

void bind_ranking(py::module_& module) {
  py::class_<Documents>(module, "Documents")
      .def(py::init<const py::array&, bool>())
      .def(py::init<const py::object&, size_t, bool, const Runs&, const Runs&,
                    const std::optional<std::tuple<Dense<float>, Runs, Runs>>&,
                    const std::optional<py::array>&>())
      .def("__len__", [](const Documents& documents) { return documents.corpus().size; });
  py::class_<Reads>(module, "Reads")
      .def(py::init(&record_reads), py::keep_alive<1, 2>())
      .def("touch", [](const Reads& reads) { touch(reads.lines); });
  module.def("rerank", rerank_batch);
  module.def("search", search_batch);
  module.def("explain", explain_batch);
  module.def("score", score_band);
}

}  // namespace adawidth::binding
