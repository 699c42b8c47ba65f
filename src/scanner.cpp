#include "scanner.h"

namespace adawidth {
namespace {

size_t first_plane(size_t stop) { return stop == 1 ? 0 : 1; }

}  // namespace

void Scanner::start(const Corpus& corpus, const Filter& filter, Chunk chunk) {
  corpus_ = &corpus;
  filter_ = &filter;
  chunk_ = chunk;
  words_ = round_up(chunk.size(), kScanRows) / 64;
  // An odd number of lines, so that the queries' hits do not all compete for one set of the cache.
  stride_ = round_up(words_, 8) | 8;
  queries_.clear();
}

void Scanner::add(Query& query, size_t stop, float factor, float floor) {
  stop_ = stop;
  queries_.push_back({&query.plane(first_plane(stop)), factor, floor, nullptr});
}

size_t Scanner::row_at(size_t place) const {
  return filter_->allowed ? size_t(filter_->allowed[chunk_.begin + place]) : chunk_.begin + place;
}

// Or that of the next row which the filter allows.
size_t Scanner::place_of(int64_t row) const {
  if (!filter_->allowed) return row - chunk_.begin;
  const int64_t* begin = filter_->allowed + chunk_.begin;
  return std::lower_bound(begin, begin + chunk_.size(), row) - begin;
}

ScanPlane Scanner::locate(size_t plane, Aligned<const char*>& addresses) const {
  const Column& column = corpus_->planes[plane];
  const PlaneShape& shape = corpus_->sketch->shape(plane);
  const size_t count = chunk_.size(), rounded = 64 * words_;
  const bool one_run = chunk_.end <= column.saved_rows || chunk_.begin >= column.saved_rows;
  if (!filter_->allowed && one_run && count == rounded)
    return {shape, column.at(chunk_.begin), nullptr};
  make_room(addresses, rounded);
  for (size_t i = 0; i < count; ++i) addresses[i] = column.at(row_at(i));
  std::fill(addresses.begin() + count, addresses.begin() + rounded, addresses[0]);
  return {shape, nullptr, addresses.data()};
}

void Scanner::scan() {
  if (queries_.empty()) return;
  make_room(addresses_, stop_);
  planes_.clear();
  size_t tile_bytes = 0;
  for (size_t plane = first_plane(stop_); plane < stop_; ++plane) {
    planes_.push_back(locate(plane, addresses_[plane]));
    tile_bytes += (kScanRows + queries_.size()) * (planes_.back().shape.slots() + 32);
  }
  make_room(tile_, tile_bytes);
  make_room(hits_, queries_.size() * stride_);
  for (size_t n = 0; n < queries_.size(); ++n)
    queries_[n].hits = reinterpret_cast<uint8_t*>(&hits_[n * stride_]);
  kernels().scan(planes_.data(), planes_.size(), chunk_.size(), queries_.data(), queries_.size(),
                 tile_.data());
}

void Scanner::take_marked(uint64_t* marks, const std::vector<int64_t>& excluded,
                          Shortlist& shortlist) const {
  shortlist.start(*corpus_, 64 * words_, nullptr);
  if (chunk_.size() == 0) return;
  const int64_t first = row_at(0), last = row_at(chunk_.size() - 1);
  auto row = std::lower_bound(excluded.begin(), excluded.end(), first);
  for (; row != excluded.end() && *row <= last; ++row) {
    const size_t place = place_of(*row);
    if (row_at(place) == size_t(*row)) marks[place / 64] &= ~(uint64_t{1} << place % 64);
  }
  uint32_t* places = shortlist.positions();
  size_t count = kernels().set_bits(marks, words_, places);
  while (count && places[count - 1] >= chunk_.size()) --count;
  if (!filter_->allowed && !corpus_->removed) return shortlist.push(places, count, uint32_t(first));
  for (size_t i = 0; i < count; ++i)
    if (const size_t row = row_at(places[i]); !corpus_->is_removed(row))
      shortlist.push(uint32_t(row));
}

void Scanner::take_hits(size_t n, const std::vector<int64_t>& excluded, Shortlist& shortlist) {
  take_marked(&hits_[n * stride_], excluded, shortlist);
}

void Scanner::take_all(const std::vector<int64_t>& excluded, Shortlist& shortlist) {
  everyone_.assign(stride_, ~uint64_t{0});
  take_marked(everyone_.data(), excluded, shortlist);
}

}  // namespace adawidth
