// Records what a query read, for `explain` and for benchmarks.
#pragma once

#include <vector>

#include "bits.h"

namespace adawidth {

// Consecutive cache lines or pages, by their addresses over their size.
struct Span {
  uint64_t first : 52, count : 12;
};

class Trace {
 public:
  void read(const char* from, size_t bytes);
  void read_from_disk(const char* mapped, size_t bytes);
  void reached(uint32_t row, size_t width) { widths_.emplace_back(row, width); }

  const std::vector<Span>& lines() const { return lines_; }  // in the order of reading
  int64_t bytes_read() const;                                // of distinct lines
  int64_t pages_read() const;                                // distinct, from disk
  double mean_width();  // over distinct rows, of the last coordinate that each reached

 private:
  std::vector<Span> lines_, pages_;
  std::vector<std::pair<uint32_t, uint32_t>> widths_;
};

// Reads one byte of each line as fast as memory allows: the floor under any kernel's time.
void touch(const std::vector<Span>& lines);

}  // namespace adawidth
