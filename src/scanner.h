// Finds, for a tile of queries, the rows of one chunk that may pass a gate on the sketch.
#pragma once

#include "query.h"
#include "search.h"
#include "shortlist.h"

namespace adawidth {

// Some consecutive rows of the corpus, or of those that a filter allows.
struct Chunk {
  size_t begin, end;
  size_t size() const { return end - begin; }
};

class Scanner {
 public:
  void start(const Corpus& corpus, const Filter& filter, Chunk chunk);

  // Adds a query whose gate, after the planes up to `stop`, has this factor and floor. Its planes
  // must be quantised already. All the queries of one scan have the same `stop`.
  void add(Query& query, size_t stop, float factor, float floor);
  void scan();

  // Fills `shortlist` with the rows that the scan marked for the n-th query added, or with all the
  // chunk's rows. It leaves out the removed ones, and those in `excluded`, which is ascending.
  void take_hits(size_t n, const std::vector<int64_t>& excluded, Shortlist& shortlist);
  void take_all(const std::vector<int64_t>& excluded, Shortlist& shortlist);

 private:
  size_t row_at(size_t place) const;
  size_t place_of(int64_t row) const;
  void take_marked(uint64_t* marks, const std::vector<int64_t>& excluded,
                   Shortlist& shortlist) const;
  ScanPlane locate(size_t plane, Aligned<const char*>& addresses) const;

  const Corpus* corpus_ = nullptr;
  const Filter* filter_ = nullptr;
  Chunk chunk_ = {};
  size_t words_ = 0, stride_ = 0;  // of one query's hits
  size_t stop_ = 0;
  std::vector<ScanQuery> queries_;
  std::vector<ScanPlane> planes_;
  std::vector<Aligned<const char*>> addresses_;
  Aligned<uint64_t> hits_, everyone_;
  Aligned<char> tile_;
};

}  // namespace adawidth
