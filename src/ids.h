// Finds rows by id. The tables may come from damaged files, so every offset in them is checked.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "id_hash.h"

namespace adawidth {

constexpr uint64_t kPaddingKey = ~uint64_t{0};  // -1, without text
constexpr uint64_t kUnknownKey = kPaddingKey - 1;

// A column's saved bytes, then those added since.
struct ByteRuns {
  const char* saved = nullptr;
  const char* added = nullptr;
  size_t saved_size = 0, added_size = 0;

  // Null unless all of it lies in one run.
  const char* span(uint64_t offset, uint64_t length) const {
    if (offset < saved_size) return length <= saved_size - offset ? saved + offset : nullptr;
    offset -= saved_size;
    if (offset > added_size || length > added_size - offset) return nullptr;
    return length ? added + offset : "";
  }
};

// Three ids in one cache line, filled in order.
struct IdLine {
  static constexpr size_t kSlots = 3;

  uint64_t first[kSlots];
  uint64_t last[kSlots];  // a long id's has its text's offset above the length
  uint32_t link[kSlots];  // the row + 1; 0 in an empty slot
  uint8_t kind[kSlots];

  bool matches(size_t slot, const Digest& digest) const {
    const uint64_t compared = digest.is_long() ? kMaxIdBytes : ~uint64_t{0};
    return !((first[slot] ^ digest.first) | ((last[slot] ^ digest.last) & compared) |
             (kind[slot] ^ digest.kind));
  }
};
static_assert(sizeof(IdLine) == kLine);

// The ids in rows [start, stop), with a line for each row. An id is in the first free slot from
// its home line on, which 49 times in 50 is in that line.
struct IdTable {
  size_t start, stop;
  const IdLine* lines;

  size_t size() const { return stop - start; }
  size_t home(uint32_t hash) const { return uint64_t{hash} * size() >> 32; }
};

struct IdIndex {
  bool strings = false;
  uint64_t seed = 0;
  size_t size = 0;      // rows, the removed ones included
  size_t numbered = 0;  // the first rows, whose ids are their numbers and are not stored
  ByteRuns keys;        // 8 bytes for each later row: its integer, or where its text ends
  ByteRuns text;
  const uint8_t* removed = nullptr;
  std::vector<IdTable> tables;  // the largest first

  // Padding for a negative row. Throws std::invalid_argument if the columns are damaged.
  void keys_at(const int64_t* rows, size_t count, Key* found) const;

  // Writes the row of each key that read(i) gives, or -1. Returns the first i whose key is neither
  // padding nor present, or `count`. A key's text must last until kWindow more have been read.
  template <class Read>
  size_t find(size_t count, Read read, int64_t* rows) const;
  static constexpr size_t kGroup = 16, kWindow = 4 * kGroup;

  // Adds the rows in [start, stop) that are not removed to `lines`, which are the table's own and
  // begin as zeros. Stops at two rows with one id, and returns them.
  std::optional<std::pair<size_t, size_t>> fill(const IdTable& table, size_t start, size_t stop,
                                                IdLine* lines) const;

 private:
  bool is_removed(size_t row) const { return removed && removed[row / 8] >> row % 8 & 1; }
  struct Lookup {
    Key key;
    Digest digest;
    const IdLine* line;
    size_t slot;
  };

  Lookup begin(const IdTable& table, const Key& key) const {
    const Digest digest = digest_of(key, seed);
    const IdLine* line = table.lines + table.home(hash_of(digest, seed));
    __builtin_prefetch(line);
    return {key, digest, line, 0};
  }

  uint64_t key_word(size_t row) const;
  Key key_at(size_t row) const;
  bool holds(const Lookup& lookup) const;
  int64_t live_row(const IdTable& table, const Lookup& lookup) const;
  bool probe(const IdTable& table, Lookup& lookup) const;
  int64_t find_anywhere(const Key& key) const;
  IdTable first_table() const;
  void pick_slots(Lookup* group, size_t count) const;
  size_t confirm(const IdTable& table, const Lookup* group, size_t count, int64_t* rows) const;
};

// Most ids are live in the largest table, in their own line. Finding one misses the cache there,
// and a long one again at its text, so groups of keys take three steps, each fetching what the next
// will read.
template <class Read>
size_t IdIndex::find(size_t count, Read read, int64_t* rows) const {
  const IdTable table = first_table();
  Lookup window[kWindow];
  size_t unknown = count;
  for (size_t first = 0; first < count + 3 * kGroup; first += kGroup) {
    for (size_t i = first; i < std::min(first + kGroup, count); ++i)
      window[i % kWindow] = begin(table, read(i));
    if (const size_t i = first - 2 * kGroup; i < count)
      pick_slots(window + i % kWindow, std::min(kGroup, count - i));
    if (const size_t i = first - 3 * kGroup; i < count) {
      const size_t size = std::min(kGroup, count - i);
      const size_t place = confirm(table, window + i % kWindow, size, rows + i);
      if (place < size) unknown = std::min(unknown, i + place);
    }
  }
  return unknown;
}

}  // namespace adawidth
