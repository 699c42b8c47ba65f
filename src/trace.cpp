#include "trace.h"

#include <algorithm>

namespace adawidth {

void Trace::read(const char* from, size_t bytes) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(from), first = start / kLine;
  reads_.push_back({first, (start + bytes - 1) / kLine - first + 1});
}

int64_t Trace::bytes_read() const {
  std::vector<Lines> sorted = reads_;
  std::sort(sorted.begin(), sorted.end(), [](Lines a, Lines b) { return a.first < b.first; });
  uint64_t lines = 0, covered = 0;
  for (const Lines read : sorted) {
    const uint64_t end = std::max<uint64_t>(covered, uint64_t{read.first} + read.count);
    lines += end - std::max<uint64_t>(covered, read.first);
    covered = end;
  }
  return lines * kLine;
}

double Trace::mean_width() {
  std::sort(widths_.begin(), widths_.end());
  double total = 0, rows = 0;
  for (size_t i = 0; i < widths_.size(); ++i)
    if (i + 1 == widths_.size() || widths_[i + 1].first != widths_[i].first)
      total += widths_[i].second, ++rows;
  return rows ? total / rows : 0;
}

void touch(const std::vector<Lines>& reads) {
  // Each line is prefetched, and read kLag lines later.
  constexpr size_t kLag = 64;
  const char own = 0;
  const volatile char* waiting[kLag];
  std::fill_n(waiting, kLag, &own);
  size_t turn = 0;
  for (const Lines read : reads) {
    const char* line = reinterpret_cast<const char*>(uintptr_t{read.first} * kLine);
    for (size_t left = read.count; left; --left, line += kLine, turn = (turn + 1) % kLag) {
      __builtin_prefetch(line);
      static_cast<void>(*waiting[turn]);
      waiting[turn] = line;
    }
  }
}

}  // namespace adawidth
