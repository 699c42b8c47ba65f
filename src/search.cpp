// A search is many small tasks: a chunk of rows for a tile of queries. Threads take them in the
// order of the rows, so the store is read once, and share each query's threshold as it rises.
// An exact search first scouts: it finishes the rows that lead in the smallest plane, which costs
// less than the hits that low thresholds would let through.
#include "search.h"

#include <atomic>
#include <mutex>
#include <numeric>
#include <stdexcept>

#include "parallel.h"
#include "ranker.h"
#include "scanner.h"

namespace adawidth {
namespace {

constexpr size_t kQueriesInTile = 126;
constexpr size_t kTilesInPass = 8;
constexpr size_t kMostHitsKept = 4096;  // a larger k has scratch space of its own
constexpr size_t kRowsInCache = 1 << 18;
constexpr size_t kHitsInPass = 1 << 21;  // queries times k, which bounds a pass's memory

constexpr Stage kScouting{Source::kSketch, 1, Rule::kMargin, 0};
constexpr size_t kRowsScoutedForAHit = 1 << 13;

// What is known of one query so far.
struct Hunt {
  Query query;
  std::vector<int64_t> excluded;
  std::atomic<float> floor;  // of the first stage's gate

  std::mutex lock;        // guards the rest
  TopK best;              // by score, or by sums while scouting and under a margin
  std::vector<Hit> pool;  // under a margin, rows that passed, by the gate's value; or range results
};

struct Worker {
  Scanner scanner;
  Ranker ranker;
};

struct Hunts {
  std::vector<std::unique_ptr<Hunt>> each;
};

// One pass over the rows, for some of a batch's queries.
class Pass {
 public:
  Pass(const Corpus& corpus, const Program& program, const Batch& batch, const Filter& filter,
       size_t k)
      : corpus_(corpus),
        program_(program),
        batch_(batch),
        filter_(filter),
        k_(k),
        rows_(filter.allowed ? filter.allowed_count : std::min(corpus.size, filter.stop)),
        has_margin_(program.stages[0].rule == Rule::kMargin),
        pool_limit_(pool_limit(k)) {}

  // Collects every row from `floor` up in the pools, instead of the best k.
  void collect_range(float floor, size_t limit) {
    range_floor_ = floor;
    range_limit_ = limit;
  }

  // Starts each query with the hits that a pass over other rows has written there.
  void add_to(const Ranking& found) { found_ = &found; }

  // Calls use(i, hunt, worker) for each query i, once all rows have been seen.
  template <class Use>
  void run(Use use);

  // Under a margin: takes the rows that pass the final gate through the later stages.
  const TopK& finish_pool(Hunt& hunt, Worker& worker, size_t query) const;

 private:
  size_t held() const { return range_limit_ ? 1 : std::min(k_, rows_ + 1); }  // best hits a query
  void check() const;
  size_t queries_at_once() const;
  void hunt_down(Hunt* const* hunts, size_t first, size_t count);
  void start(Hunt* const* hunts, size_t first, size_t count) const;
  std::vector<Chunk> chunks(size_t rows, size_t smallest, size_t queries) const;
  void sweep(const Chunk* parts, size_t part_count, Hunt* const* hunts, size_t count);
  template <class Use>
  void share_out(size_t count, double nanoseconds_each, Use use, size_t longest = SIZE_MAX) const;
  void finish_scouted(Hunt& hunt, Ranker& ranker);
  void run_task(Chunk chunk, Hunt* const* hunts, size_t count, Worker& worker);
  void pool_survivors(Hunt& hunt, Shortlist& shortlist, const Stage& stage) const;
  void trim_pool(Hunt& hunt) const;
  void rank_survivors(Hunt& hunt, Ranker& ranker, size_t first_stage);
  void adapt(size_t scanned_stage, double share_of_hits, Chunk chunk, size_t queries);

  const Corpus& corpus_;
  const Program& program_;
  const Batch& batch_;
  const Filter& filter_;
  const size_t k_, rows_;
  const bool has_margin_;
  const size_t pool_limit_;
  const size_t scouted_hits_ = k_ + k_ / 2 + 17;
  bool scouting_ = false;
  const Ranking* found_ = nullptr;
  float range_floor_ = kNoScore;
  std::optional<size_t> range_limit_;
  std::atomic<size_t> range_total_{0};
  std::atomic<size_t> scanned_stage_{0}, deepened_at_{0};
};

void Pass::start(Hunt* const* hunts, size_t first, size_t count) const {
  Query* queries[kRotatedAtOnce] = {};
  for (size_t q = 0; q < count; ++q) queries[q] = &hunts[q]->query;
  batch_.load(corpus_, program_, first, count, queries);
  for (size_t q = 0; q < count; ++q) {
    Hunt& hunt = *hunts[q];
    // Threads share the query, so all that it works out on demand is asked for now.
    hunt.query.tail_norm(0);
    if (scouting_) hunt.query.plane(0);
    for (const Stage& stage : program_.stages) {
      if (stage.source == Source::kPrefix && stage.rule != Rule::kSelect)
        hunt.query.tail_norm(stage.stop);
      for (size_t plane = stage.stop > 1; stage.source == Source::kSketch && plane < stage.stop;
           ++plane)
        hunt.query.plane(plane);
    }
    const Matrix& excluded = filter_.excluded;
    hunt.excluded.resize(excluded.rows ? excluded.columns : 0);
    for (size_t j = 0; j < hunt.excluded.size(); ++j)
      hunt.excluded[j] =
          load<int64_t>(excluded.row(first + q) + ptrdiff_t(j) * excluded.column_stride);
    std::sort(hunt.excluded.begin(), hunt.excluded.end());
    hunt.floor = range_floor_;
    hunt.best.reset(scouting_ ? scouted_hits_ : k_);
    hunt.pool.clear();
    if (!found_) continue;
    for (size_t i = (first + q) * k_, end = i + k_; i < end && found_->rows[i] >= 0; ++i)
      hunt.pool.push_back(make_hit(found_->scores[i], uint32_t(found_->rows[i])));
    hunt.best.merge(hunt.pool.data(), hunt.pool.size());
    hunt.floor = hunt.best.threshold();
  }
}

// They double from the `smallest`, so that few rows are read before there is a useful threshold.
std::vector<Chunk> Pass::chunks(size_t rows, size_t smallest, size_t queries) const {
  const Stage& stage = scouting_ ? kScouting : program_.stages[0];
  // A tile's hits should find their chunk in the L2 cache.
  const size_t cached = stage.source != Source::kSketch ? 512 : stage.stop == 1 ? 16384 : 4096;
  const size_t least = round_up(smallest, kScanRows);
  const size_t most = std::max(least, queries > 4 ? cached : 16384);
  // Only a chunk that straddles the saved and the added rows, or that ends raggedly, is slower.
  const size_t saved = filter_.allowed ? rows : std::min(rows, corpus_.bodies.saved_rows);
  std::vector<Chunk> found;
  for (size_t begin = 0; begin < rows || found.empty(); begin = found.back().end) {
    size_t size = std::min(std::clamp(begin, least, most), (begin < saved ? saved : rows) - begin);
    if (size > kScanRows && !filter_.allowed) size -= size % kScanRows;
    found.push_back({begin, begin + size});
  }
  return found;
}

void Pass::check() const {
  batch_.check(corpus_);
  program_.check(corpus_);
  if (k_ == 0 || program_.router) throw std::invalid_argument("search needs a k, and no router");
  if (filter_.excluded.rows && filter_.excluded.rows != batch_.queries.rows)
    throw std::invalid_argument("exclude needs one list for each query");
  for (size_t i = 0; i < filter_.allowed_count; ++i)
    if (uint64_t(filter_.allowed[i]) >= corpus_.size)
      throw std::out_of_range("allow has a bad row");
}

size_t Pass::queries_at_once() const {
  const size_t total = batch_.queries.rows;
  // A small store stays in the cache between passes, and so do the queries of a small pass.
  size_t tiles = kTilesInPass;
  if (rows_ <= kRowsInCache && total > kQueriesInTile && !corpus_.bodies.file)
    tiles = std::min(tiles, batch_.threads ? batch_.threads : usable_cpus());
  return std::min({total, std::max<size_t>(1, kHitsInPass / held()), tiles * kQueriesInTile});
}

// Calls use(i, worker) for each i below `count`, on the batch's threads.
template <class Use>
void Pass::share_out(size_t count, double nanoseconds_each, Use use, size_t longest) const {
  const auto run = [&](size_t begin, size_t end) {
    with_scratch<Worker>(held() > kMostHitsKept, [&](Worker& worker) {
      for (size_t i = begin; i < end; ++i) use(i, worker);
    });
  };
  parallel_for(count, batch_.threads, nanoseconds_each, std::ref(run), longest);
}

template <class Use>
void Pass::run(Use use) {
  check();
  const size_t total = batch_.queries.rows, most = queries_at_once();
  with_scratch<Hunts>(held() > kMostHitsKept || most > 16, [&](Hunts& kept) {
    while (kept.each.size() < most) kept.each.push_back(std::make_unique<Hunt>());
    std::vector<Hunt*> hunts;
    for (const auto& hunt : kept.each) hunts.push_back(hunt.get());
    for (size_t first = 0; first < total; first += most) {
      const size_t count = std::min(most, total - first);
      hunt_down(hunts.data(), first, count);
      share_out(count, has_margin_ ? 3000 : 20.0 * held(),
                [&](size_t q, Worker& worker) { use(first + q, *hunts[q], worker); });
    }
  });
}

// Takes the queries from `first` on through all the rows.
void Pass::hunt_down(Hunt* const* hunts, size_t first, size_t count) {
  const bool has_planes = program_.stages[0].source == Source::kSketch;
  scouting_ = has_planes && !has_margin_ && !range_limit_ && !found_ && rows_ / 32 >= scouted_hits_;
  const size_t rows = scouting_ ? std::min(rows_, kRowsScoutedForAHit * k_) : rows_;
  std::vector<Chunk> parts = chunks(rows, std::max<size_t>(512, 4 * held()), count);

  // The first chunk is shared out by query, so that every later task has thresholds.
  const size_t groups = round_up(count, kRotatedAtOnce) / kRotatedAtOnce;
  const double seeding = 16.0 * corpus_.width() + 8.0 * parts[0].size();
  share_out(groups, seeding, [&](size_t group, Worker& worker) {
    const size_t q = group * kRotatedAtOnce, size = std::min(kRotatedAtOnce, count - q);
    start(hunts + q, first + q, size);
    run_task(parts[0], hunts + q, size, worker);
  });
  sweep(parts.data() + 1, parts.size() - 1, hunts, count);
  if (!scouting_) return;

  scouting_ = false;
  share_out(count, 100.0 * scouted_hits_,
            [&](size_t q, Worker& worker) { finish_scouted(*hunts[q], worker.ranker); });
  parts = chunks(rows_, 4096, count);
  sweep(parts.data(), parts.size(), hunts, count);
}

void Pass::sweep(const Chunk* parts, size_t part_count, Hunt* const* hunts, size_t count) {
  if (part_count == 0) return;
  const size_t tiles = round_up(count, kQueriesInTile) / kQueriesInTile, tasks = part_count * tiles;
  const double each_row = corpus_.sketch ? 0.3 * (count + 1) : 4.0 * count;
  const auto run = [&](size_t task, Worker& worker) {
    const size_t begin = task % tiles * count / tiles, end = (task % tiles + 1) * count / tiles;
    run_task(parts[task / tiles], hunts + begin, end - begin, worker);
  };
  share_out(tasks, each_row * parts[part_count - 1].end / tasks, run, 1);
}

void Pass::finish_scouted(Hunt& hunt, Ranker& ranker) {
  ranker.shortlist().start(corpus_, hunt.best.size(), nullptr);
  for (size_t i = 0; i < hunt.best.size(); ++i) {
    ranker.shortlist().push(row_of(hunt.best.hits()[i]));
    hunt.excluded.push_back(row_of(hunt.best.hits()[i]));  // so that it is not finished twice
  }
  std::sort(hunt.excluded.begin(), hunt.excluded.end());
  hunt.best.reset(k_);
  hunt.floor = kNoScore;
  rank_survivors(hunt, ranker, 0);
}

void Pass::run_task(Chunk chunk, Hunt* const* hunts, size_t count, Worker& worker) {
  const size_t scanned = scanned_stage_;
  const Stage& stage = scouting_ ? kScouting : program_.stages[scanned];
  const bool by_sums = stage.rule == Rule::kMargin;
  Scanner& scanner = worker.scanner;
  scanner.start(corpus_, filter_, chunk);
  bool in_scan[kQueriesInTile];
  for (size_t q = 0; q < count; ++q) {
    const float floor = hunts[q]->floor;
    in_scan[q] = stage.source == Source::kSketch && floor != kNoScore;
    if (in_scan[q]) scanner.add(hunts[q]->query, stage.stop, stage.factor, floor - kUnderflow);
  }
  scanner.scan();
  Shortlist& shortlist = worker.ranker.shortlist();
  size_t scans = 0, hits = 0;
  for (size_t q = 0; q < count; ++q) {
    if (in_scan[q]) {
      scanner.take_hits(scans++, hunts[q]->excluded, shortlist);
      hits += shortlist.size();
    } else {
      scanner.take_all(hunts[q]->excluded, shortlist);
    }
    if (shortlist.size() == 0) continue;
    if (by_sums) {
      pool_survivors(*hunts[q], shortlist, stage);
    } else {
      rank_survivors(*hunts[q], worker.ranker, scanned);
    }
  }
  if (scans && !by_sums) adapt(scanned, double(hits) / (scans * chunk.size()), chunk, count);
}

// An exact result does not depend on how many planes are scanned, so that follows the hits. They
// thin out as the thresholds rise, so fewer planes are tried again each time the rows seen double.
void Pass::adapt(size_t scanned, double share_of_hits, Chunk chunk, size_t queries) {
  const bool can_deepen = program_.stages[scanned + 1].source == Source::kSketch;
  // About where the hits cost as much as scanning a stage's last plane would. A batch pays for
  // each code, and one query for each byte.
  const auto costly_share = [&](size_t stage) {
    const size_t codes = corpus_.sketch->shape(program_.stages[stage].stop - 1).slots();
    return queries > 4 ? std::min(codes / 1024.0, 0.25) : 0.3;
  };
  if (can_deepen && share_of_hits > costly_share(scanned + 1)) {
    scanned_stage_ = scanned + 1;
    deepened_at_ = chunk.end;
  } else if (scanned > 0 && share_of_hits < costly_share(scanned) / 4 &&
             chunk.end >= 2 * deepened_at_) {
    scanned_stage_ = scanned - 1;
  }
}

void Pass::rank_survivors(Hunt& hunt, Ranker& ranker, size_t first_stage) {
  ranker.start(corpus_, program_, hunt.query, k_, nullptr, hunt.floor, first_stage);
  ranker.finish();
  const TopK& found = ranker.best();
  if (found.size() == 0) return;
  const std::lock_guard guard(hunt.lock);
  if (range_limit_) {
    if ((range_total_ += found.size()) > *range_limit_) throw std::length_error("too many results");
    hunt.pool.insert(hunt.pool.end(), found.hits(), found.hits() + found.size());
  } else {
    hunt.best.offer(found);
    hunt.floor = hunt.best.threshold();
  }
}

// A margin's gate is final only when all rows have been seen, so those that pass for now are kept.
// The result then depends neither on the order of the tasks nor on the batch.
void Pass::pool_survivors(Hunt& hunt, Shortlist& shortlist, const Stage& stage) const {
  const Gate bound = shortlist.estimate(hunt.query, stage);
  const std::lock_guard guard(hunt.lock);
  hunt.best.offer(shortlist.partials().sums, shortlist.rows(), shortlist.size());
  hunt.floor = std::max<float>(hunt.floor, hunt.best.threshold());
  if (scouting_) return;
  const float* values = shortlist.values_for(
      {stage.factor * bound.error_weight, stage.factor * bound.tail_weight, 0});
  uint32_t* positions = shortlist.positions();
  const size_t count = kernels().at_least(values, shortlist.size(), hunt.floor, positions);
  const size_t before = hunt.pool.size();
  hunt.pool.resize(before + count);
  for (size_t i = 0; i < count; ++i)
    hunt.pool[before + i] = make_hit(values[positions[i]], shortlist.rows()[positions[i]]);
  if (hunt.pool.size() > 2 * pool_limit_) trim_pool(hunt);
}

// Keeps the rows that still pass, or the best pool_limit_ of them.
void Pass::trim_pool(Hunt& hunt) const {
  std::vector<Hit>& pool = hunt.pool;
  const Hit least = make_hit(hunt.best.threshold(), ~uint32_t{0});
  size_t size = 0;
  for (const Hit hit : pool) {
    pool[size] = hit;
    size += hit >= least;
  }
  if (size > pool_limit_)
    std::nth_element(pool.begin(), pool.begin() + pool_limit_, pool.begin() + size,
                     std::greater<>());
  pool.resize(std::min(size, pool_limit_));
}

const TopK& Pass::finish_pool(Hunt& hunt, Worker& worker, size_t query) const {
  trim_pool(hunt);
  if (hunt.pool.size() == pool_limit_) {
    // Rows that passed may have been dropped, so the query is searched again, exactly.
    Batch one = batch_;
    Filter filter = filter_;
    one.queries = batch_.queries.only(query);
    one.threads = 1;
    if (filter.excluded.rows) filter.excluded = filter_.excluded.only(query);
    Pass(corpus_, *program_.otherwise, one, filter, k_).run([&](size_t, Hunt& exact, Worker&) {
      hunt.best = exact.best;
    });
    return hunt.best;
  }
  Shortlist& shortlist = worker.ranker.shortlist();
  shortlist.start(corpus_, hunt.pool.size(), nullptr);
  for (const Hit hit : hunt.pool) shortlist.push(row_of(hit));
  worker.ranker.start(corpus_, program_, hunt.query, k_, nullptr, kNoScore, 1);
  worker.ranker.finish();
  return worker.ranker.best();
}

// Narrows two copies of a filter, to the rows before `first` and to the rest. `listed` holds the
// rest if the filter had no list.
void split_rows(const Corpus& corpus, size_t first, Filter& before, Filter& rest,
                std::vector<int64_t>& listed) {
  if (before.allowed) {
    const int64_t* end = before.allowed + before.allowed_count;
    rest.allowed = std::lower_bound(before.allowed, end, int64_t(first));
    rest.allowed_count = end - rest.allowed;
    before.allowed_count -= rest.allowed_count;
  } else {
    listed.resize(corpus.size - first);
    std::iota(listed.begin(), listed.end(), first);
    rest.allowed = listed.data();
    rest.allowed_count = listed.size();
    before.stop = first;
  }
}

}  // namespace

void search(const Corpus& corpus, const Program& program, const Batch& batch, const Filter& filter,
            const Ranking& out) {
  program.check(corpus);
  const bool has_margin = program.stages[0].rule == Rule::kMargin;
  if (has_margin && (!program.otherwise || program.otherwise->stages[0].rule == Rule::kMargin))
    throw std::invalid_argument("a search with a margin needs an exact plan to fall back on");
  std::vector<int64_t> new_rows;
  Filter older = filter, newer = filter;
  if (program.newest) split_rows(corpus, program.first_new_row(corpus), older, newer, new_rows);
  Pass pass(corpus, program, batch, older, out.k);
  pass.run([&](size_t i, Hunt& hunt, Worker& worker) {
    out.write(i, has_margin ? pass.finish_pool(hunt, worker, i) : hunt.best);
  });
  if (!program.newest || newer.allowed_count == 0) return;
  Pass rest(corpus, *program.otherwise, batch, newer, out.k);
  rest.add_to(out);
  rest.run([&](size_t i, Hunt& hunt, Worker&) { out.write(i, hunt.best); });
}

void search_estimates(const Corpus& corpus, const Program& program, const Batch& batch,
                      const Filter& filter, const Ranking& out) {
  program.check(corpus);
  Pass(corpus, program, batch, filter, out.k).run([&](size_t i, Hunt& hunt, Worker&) {
    out.write(i, hunt.best);
  });
}

std::vector<std::vector<Hit>> range_search(const Corpus& corpus, const Program& program,
                                           const Batch& batch, const Filter& filter, float floor,
                                           size_t limit) {
  program.check(corpus);
  std::vector<std::vector<Hit>> found(batch.queries.rows);
  Pass pass(corpus, program, batch, filter, kMaxRows);
  pass.collect_range(floor, limit);
  pass.run([&](size_t i, Hunt& hunt, Worker&) {
    found[i] = std::move(hunt.pool);
    std::vector<Hit> spare(found[i].size());
    sort_distinct(found[i].data(), spare.size(), spare.data());
  });
  return found;
}

}  // namespace adawidth
