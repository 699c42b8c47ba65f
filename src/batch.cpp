#include "batch.h"

#include <algorithm>
#include <stdexcept>

#include "parallel.h"
#include "scan.h"

namespace adawidth {
namespace {

// Queries are rotated this many in a row, before their reads push the rotation out of the cache.
constexpr size_t kRerankTile = 16;

// Kept for each thread, so that a small call allocates nothing.
struct Scratch {
  Query queries[kRerankTile];
  Ranker ranker;
  Shortlist shortlist;
};

// Gives back what a very long shortlist made the scratch space grow to.
template <class Use>
void with_scratch(size_t depth, Use use) {
  constexpr size_t kLongestKept = 1 << 16;
  if (depth > kLongestKept) {
    Scratch scratch;
    return use(scratch);
  }
  thread_local Scratch scratch;
  use(scratch);
}

void check_queries(const Corpus& corpus, const Batch& batch) {
  const size_t dim = batch.prepared ? corpus.width : corpus.query_dim();
  if (batch.queries.columns != dim)
    throw std::invalid_argument("queries have " + std::to_string(batch.queries.columns) +
                                " dimensions but the documents have " + std::to_string(dim) +
                                "; embed both with the same model");
}

void check_shapes(const Corpus& corpus, const Batch& batch) {
  check_queries(corpus, batch);
  if (batch.candidates.rows != batch.queries.rows)
    throw std::invalid_argument(
        "candidates has " + std::to_string(batch.candidates.rows) + " shortlists but queries has " +
        std::to_string(batch.queries.rows) + " rows; pass one shortlist for each query");
  if (batch.candidates.columns > kMaxRows)
    throw std::invalid_argument("a shortlist holds at most 2147483647 candidates; split it");
}

void check_plan(const Corpus& corpus, const Plan& plan, const Ranking& out) {
  plan.check(corpus.width);
  if (out.k == 0) throw std::invalid_argument("k must be at least 1");
  if (corpus.plain && plan.kind == Plan::Kind::kCascade)
    throw std::invalid_argument("a cascade needs a store; build one with Store.build(docs)");
}

// A low estimate of one query's time.
double nanoseconds(const Corpus& corpus, const Batch& batch) {
  const double each = corpus.plain ? corpus.width / 16.0 : 15;
  return 300 + 2.0 * batch.queries.columns + batch.candidates.columns * (5 + each);
}

void load_rotated(const Corpus& corpus, const Batch& batch, size_t first, size_t count,
                  size_t width, Query* queries) {
  for (size_t q = 0; q < count; ++q)
    queries[q].load(corpus, batch.queries, first + q, batch.prepared, corpus.cosine);
  for (size_t q = 0; q < count; q += 2)
    Query::rotate(queries + q, std::min<size_t>(2, count - q), width);
}

void write(const TopK& best, size_t i, const Ranking& out) {
  for (size_t rank = 0; rank < out.k; ++rank) {
    const bool found = rank < best.size();
    out.scores[i * out.k + rank] = found ? best.score(rank) : kNoScore;
    out.rows[i * out.k + rank] = found ? int64_t{best.row(rank)} : -1;
  }
}

}  // namespace

void rerank(const Corpus& corpus, const Plan& plan, const Batch& batch, const Ranking& out) {
  check_shapes(corpus, batch);
  check_plan(corpus, plan, out);
  const size_t depth = batch.candidates.columns;
  const auto rank_queries = [&](size_t begin, size_t end) {
    with_scratch(depth, [&](Scratch& scratch) {
      for (size_t i = begin; i < end; ++i) {
        const size_t slot = (i - begin) % kRerankTile;
        if (slot == 0)
          load_rotated(corpus, batch, i, std::min(kRerankTile, end - i),
                       plan.least_width(corpus.width), scratch.queries);
        Trace reads;
        Trace* trace = out.explain ? &reads : nullptr;
        scratch.ranker.start(corpus, plan, out.k, scratch.queries[slot], trace);
        scratch.shortlist.start(corpus, depth, trace);
        scratch.shortlist.take(batch.candidates, i, batch.skip_missing);
        scratch.ranker.rank(scratch.shortlist);
        write(scratch.ranker.best(), i, out);
        if (trace) out.explain(i, reads);
      }
    });
  };
  parallel_for(batch.queries.rows, batch.threads, nanoseconds(corpus, batch),
               std::ref(rank_queries));
}

void search(const Corpus& corpus, const Plan& plan, const Batch& batch, const Ranking& out) {
  check_queries(corpus, batch);
  check_plan(corpus, plan, out);
  if (plan.forest.outputs) throw std::invalid_argument("a router cannot search a whole store");
  // A tile of queries takes each chunk of rows in turn, while the chunk is in the cache.
  constexpr size_t kTile = 1 + 21 * kTogether;
  const size_t chunk = std::max<size_t>(2048, std::min(4 * out.k, corpus.size));
  const bool filtered = batch.candidates.rows > 0;
  const size_t total = filtered ? batch.candidates.columns : corpus.size;
  const auto search_queries = [&](size_t begin, size_t end) {
    std::vector<Ranker> rankers(std::min(kTile, end - begin));
    std::vector<Query> queries(rankers.size());
    Shortlist rows;
    Scan scan;
    for (size_t first = begin; first < end; first += kTile) {
      const size_t tile = std::min(kTile, end - first);
      load_rotated(corpus, batch, first, tile, plan.least_width(corpus.width), queries.data());
      for (size_t q = 0; q < tile; ++q) rankers[q].start(corpus, plan, out.k, queries[q], nullptr);
      for (size_t at = 0; at < total; at += chunk) {
        const size_t stop = std::min(total, at + chunk);
        rows.start(corpus, chunk, nullptr);
        if (filtered) {
          rows.take(batch.candidates.between(at, stop), 0, true);
        } else {
          rows.take_range(at, stop);
        }
        scan.rank(corpus, rows, rankers.data(), tile);
      }
      for (size_t q = 0; q < tile; ++q) write(rankers[q].best(), first + q, out);
    }
  };
  parallel_for(batch.queries.rows, batch.threads, 1000 + 4.0 * total, std::ref(search_queries));
}

void score(const Corpus& corpus, const Batch& batch, size_t start, size_t stop, float* sums) {
  check_shapes(corpus, batch);
  if (start > stop || stop > corpus.width)
    throw std::invalid_argument("start and stop must satisfy 0 <= start <= stop <= width");
  const size_t depth = batch.candidates.columns;
  const auto score_queries = [&](size_t begin, size_t end) {
    with_scratch(depth, [&](Scratch& scratch) {
      Shortlist& shortlist = scratch.shortlist;
      Query query;
      for (size_t i = begin; i < end; ++i) {
        query.load(corpus, batch.queries, i, batch.prepared, false);
        Query::rotate(&query, 1, stop);
        shortlist.start(corpus, depth, nullptr);
        uint32_t* columns = shortlist.positions();
        shortlist.take(batch.candidates, i, batch.skip_missing, columns);
        shortlist.zero_sums();
        shortlist.add_row_band(query, start, stop, false);
        const float* found = shortlist.scores(query, stop, false);
        float* out = sums + i * depth;
        if (shortlist.size() < depth) std::fill_n(out, depth, kNoScore);
        for (size_t j = 0; j < shortlist.size(); ++j) out[columns[j]] = found[j];
      }
    });
  };
  parallel_for(batch.queries.rows, batch.threads, nanoseconds(corpus, batch),
               std::ref(score_queries));
}

}  // namespace adawidth
