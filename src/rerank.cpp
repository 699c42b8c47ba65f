#include "rerank.h"

#include <stdexcept>

#include "parallel.h"
#include "ranker.h"

namespace adawidth {
namespace {

// At most so many queries take turns at their stages.
constexpr size_t kTile = 16;
constexpr size_t kLongestKept = 1 << 12;  // the shortlists whose scratch space a thread keeps

struct Scratch {
  Query queries[kTile];
  Ranker rankers[kTile];
  Trace traces[kTile];
  std::vector<const char*> first_reads;
};

void check(const Corpus& corpus, const Batch& batch, const Matrix& candidates) {
  batch.check(corpus);
  if (candidates.rows != batch.queries.rows)
    throw std::invalid_argument(
        "candidates has " + std::to_string(candidates.rows) + " shortlists but queries has " +
        std::to_string(batch.queries.rows) + " rows; pass one shortlist for each query");
  if (candidates.columns > kMaxRows)
    throw std::invalid_argument("a shortlist holds at most 2147483647 candidates; split it");
}

// Calls use(scratch, first, count) for tiles of at `most` so many queries.
template <class Use>
void each_tile(const Corpus& corpus, const Batch& batch, size_t depth, size_t most, Use use) {
  const double each = corpus.plain ? corpus.width() / 16.0 : 10;
  const double nanoseconds = 300 + 2.0 * batch.queries.columns + depth * (5 + each);  // or more
  const size_t tile = depth > kLongestKept ? 1 : most;
  const auto run = [&](size_t begin, size_t end) {
    with_scratch<Scratch>(depth > kLongestKept, [&](Scratch& scratch) {
      for (size_t first = begin; first < end; first += tile)
        use(scratch, first, std::min(tile, end - first));
    });
  };
  parallel_for(batch.queries.rows, batch.threads, nanoseconds, std::ref(run));
}

// Calls use(query, shortlist, i, columns) for each query i, where `columns` holds the place of each
// of the shortlist's rows among the candidates.
template <class Use>
void each_shortlist(const Corpus& corpus, const Batch& batch, const Candidates& candidates,
                    Use use) {
  const size_t depth = candidates.rows.columns;
  each_tile(corpus, batch, depth, kTile, [&](Scratch& scratch, size_t first, size_t count) {
    Shortlist& shortlist = scratch.rankers->shortlist();
    for (size_t i = first; i < first + count; ++i) {
      shortlist.start(corpus, depth, nullptr);
      shortlist.take(candidates.rows, i, candidates.skip_missing, shortlist.positions());
      use(scratch.queries, shortlist, i, shortlist.positions());
    }
  });
}

void take_turns(Ranker* rankers, size_t count) {
  if (count == 1) return rankers->finish();
  bool running[kTile];
  std::fill_n(running, count, true);
  for (size_t left = count; left;) {
    for (size_t q = 0; q < count; ++q) {
      if (!running[q]) continue;
      running[q] = rankers[q].step();
      left -= !running[q];
    }
    // All in one burst, since the CPU waits for a prefetch's address to be translated.
    for (size_t q = 0; q < count; ++q)
      if (running[q]) rankers[q].expect();
  }
}

}  // namespace

void rerank(const Corpus& corpus, const Program& program, const Batch& batch,
            const Candidates& candidates, const Ranking& out, const Explainer& explain) {
  check(corpus, batch, candidates.rows);
  program.check(corpus);
  if (out.k == 0) throw std::invalid_argument("k must be at least 1");
  const size_t depth = candidates.rows.columns;
  // A disk has room for many more reads at once than memory has.
  const size_t together = corpus.bodies.file ? kTile : kRotatedAtOnce;
  const bool rotates = corpus.rotation && !batch.prepared;
  each_tile(corpus, batch, depth, together, [&](Scratch& scratch, size_t first, size_t count) {
    Query* queries[kTile];
    bool fell_back[kTile];
    for (size_t group = 0; group < count; group += kRotatedAtOnce) {
      const size_t size = std::min(kRotatedAtOnce, count - group);
      std::vector<const char*>& reads = scratch.first_reads;
      reads.clear();
      for (size_t q = group; q < group + size; ++q) {
        Trace* trace = explain ? &(scratch.traces[q] = {}) : nullptr;
        Ranker& ranker = scratch.rankers[q];
        queries[q] = &scratch.queries[q];
        ranker.shortlist().start(corpus, depth, trace);
        ranker.shortlist().take(candidates.rows, first + q, candidates.skip_missing);
        fell_back[q] = ranker.start_whole_list(corpus, program, *queries[q], out.k, trace);
        if (rotates) ranker.list_first_reads(reads);
      }
      batch.load(corpus, program, first + group, size, queries + group,
                 {reads.data(), reads.data() + reads.size()});
    }
    take_turns(scratch.rankers, count);
    for (size_t q = 0; q < count; ++q) {
      out.write(first + q, scratch.rankers[q].best());
      if (explain) explain(first + q, scratch.traces[q], fell_back[q]);
    }
  });
}

void score(const Corpus& corpus, const Batch& batch, const Candidates& candidates, size_t start,
           size_t stop, float* sums) {
  check(corpus, batch, candidates.rows);
  if (start > stop || stop > corpus.width())
    throw std::invalid_argument("start and stop must satisfy 0 <= start <= stop <= width");
  const size_t depth = candidates.rows.columns;
  const auto score_one = [&](Query* query, Shortlist& shortlist, size_t i,
                             const uint32_t* columns) {
    query->load(corpus, batch.queries, i, batch.prepared, false);
    Query::rotate(&query, 1, stop);
    const float* found = shortlist.band_sums(*query, start, stop);
    float* out = sums + i * depth;
    if (shortlist.size() < depth) std::fill_n(out, depth, kNoScore);
    for (size_t j = 0; j < shortlist.size(); ++j) out[columns[j]] = found[j];
  };
  each_shortlist(corpus, batch, candidates, score_one);
}

void estimate(const Corpus& corpus, const Program& program, const Batch& batch,
              const Candidates& candidates, float* sums, float* bounds) {
  check(corpus, batch, candidates.rows);
  program.check(corpus);
  if (!program.scores_whole_rows()) throw std::invalid_argument("the plan has no gates");
  const size_t depth = candidates.rows.columns;
  const auto estimate_one = [&](Query* query, Shortlist& shortlist, size_t i,
                                const uint32_t* columns) {
    batch.load(corpus, program, i, 1, &query);
    for (size_t s = 0; s + 1 < program.stages.size(); ++s) {
      const Gate gate = shortlist.estimate(*query, program.stages[s]);
      const Partials known = shortlist.partials();
      const size_t offset = (s * batch.queries.rows + i) * depth;
      std::fill_n(sums + offset, depth, kNoScore);
      std::fill_n(bounds + offset, depth, 0);
      for (size_t j = 0; j < shortlist.size(); ++j) {
        sums[offset + columns[j]] = known.sums[j];
        bounds[offset + columns[j]] =
            gate.error_weight * known.errors[j] + gate.tail_weight * known.tails[j];
      }
    }
  };
  each_shortlist(corpus, batch, candidates, estimate_one);
}

}  // namespace adawidth
