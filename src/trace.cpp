#include "trace.h"

#include <algorithm>

#include "disk.h"

namespace adawidth {
namespace {

Span span_of(const char* from, size_t bytes, size_t size) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(from), first = start / size;
  return {first, (start + bytes - 1) / size - first + 1};
}

int64_t count_distinct(std::vector<Span> spans) {
  std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.first < b.first; });
  uint64_t count = 0, covered = 0;
  for (const Span span : spans) {
    const uint64_t end = std::max<uint64_t>(covered, uint64_t{span.first} + span.count);
    count += end - std::max<uint64_t>(covered, span.first);
    covered = end;
  }
  return count;
}

}  // namespace

void Trace::read(const char* from, size_t bytes) { lines_.push_back(span_of(from, bytes, kLine)); }

void Trace::read_from_disk(const char* mapped, size_t bytes) {
  pages_.push_back(span_of(mapped, bytes, kPage));
}

int64_t Trace::bytes_read() const { return count_distinct(lines_) * kLine; }
int64_t Trace::pages_read() const { return count_distinct(pages_); }

double Trace::mean_width() {
  std::sort(widths_.begin(), widths_.end());
  double total = 0, rows = 0;
  for (size_t i = 0; i < widths_.size(); ++i) {
    if (i + 1 < widths_.size() && widths_[i + 1].first == widths_[i].first) continue;
    total += widths_[i].second;
    ++rows;
  }
  return rows ? total / rows : 0;
}

void touch(const std::vector<Span>& lines) {
  // Each line is prefetched, and read kLag lines later.
  constexpr size_t kLag = 64;
  const char own = 0;
  const volatile char* waiting[kLag];
  std::fill_n(waiting, kLag, &own);
  size_t turn = 0;
  for (const Span read : lines) {
    const char* line = reinterpret_cast<const char*>(uintptr_t{read.first} * kLine);
    for (size_t left = read.count; left; --left, line += kLine, turn = (turn + 1) % kLag) {
      __builtin_prefetch(line);
      static_cast<void>(*waiting[turn]);
      waiting[turn] = line;
    }
  }
}

}  // namespace adawidth
