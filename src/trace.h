// Records what one query read, for `explain`.
#pragma once

#include <algorithm>
#include <vector>

#include "bits.h"

namespace adawidth {

class Trace {
 public:
  void read(const char* from, size_t bytes) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(from);
    for (uintptr_t line = first / kLine; line <= (first + bytes - 1) / kLine; ++line)
      lines_.push_back(line);
  }

  void reached(uint32_t row, size_t width) { widths_.emplace_back(row, width); }

  int64_t bytes_read() {
    std::sort(lines_.begin(), lines_.end());
    return kLine * (std::unique(lines_.begin(), lines_.end()) - lines_.begin());
  }

  // Over distinct rows, the last coordinate that each reached.
  double mean_width() {
    std::sort(widths_.begin(), widths_.end());
    double total = 0, rows = 0;
    for (size_t i = 0; i < widths_.size(); ++i)
      if (i + 1 == widths_.size() || widths_[i + 1].first != widths_[i].first)
        total += widths_[i].second, ++rows;
    return rows ? total / rows : 0;
  }

 private:
  std::vector<uintptr_t> lines_;
  std::vector<std::pair<uint32_t, uint32_t>> widths_;
};

}  // namespace adawidth
