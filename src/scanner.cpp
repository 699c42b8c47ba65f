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

inline void Scanner::admit(size_t place, const std::vector<int64_t>& excluded,
                           Shortlist& shortlist) const {
  const size_t row = row_at(place);
  if (!corpus_->is_removed(row) &&
      !std::binary_search(excluded.begin(), excluded.end(), int64_t(row)))
    shortlist.push(uint32_t(row));
}

void Scanner::take_hits(size_t n, const std::vector<int64_t>& excluded,
                        Shortlist& shortlist) const {
  shortlist.start(*corpus_, 64 * words_, nullptr);
  uint32_t* places = shortlist.positions();
  size_t count = kernels().set_bits(&hits_[n * stride_], words_, places);
  while (count && places[count - 1] >= chunk_.size()) --count;
  for (size_t i = 0; i < count; ++i) admit(places[i], excluded, shortlist);
}

void Scanner::take_all(const std::vector<int64_t>& excluded, Shortlist& shortlist) const {
  shortlist.start(*corpus_, chunk_.size(), nullptr);
  for (size_t place = 0; place < chunk_.size(); ++place) admit(place, excluded, shortlist);
}

}  // namespace adawidth
