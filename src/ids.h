// Finds rows by id. The tables may come from damaged files, so every offset in them is checked.
#pragma once

#include <optional>
#include <vector>

#include "bits.h"

namespace adawidth {

constexpr size_t kMaxIdBytes = 0xffff;

// An integer id, or with `text` a string id of `value` bytes.
struct Key {
  const char* text = nullptr;
  uint64_t value = 0;
};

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

struct Bucket {
  uint64_t word;  // the integer, or the text's offset << 16 | its length
  uint32_t tag;   // the hash's low half
  uint32_t link;  // the row + 1; 0 in an empty bucket
};

// An open-addressing table of the ids in rows [start, stop), two buckets for each row.
struct IdTable {
  size_t start, stop;
  const Bucket* buckets;

  size_t size() const { return 2 * (stop - start); }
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

  // Throws std::invalid_argument if the columns are damaged.
  Key key_at(size_t row) const;

  // Writes each key's row, or -1. Returns the place of the first key that is neither padding nor
  // present, or `count`.
  size_t find(const Key* sought, size_t count, int64_t* rows) const;

  // Fills zeroed buckets with the rows in [start, stop) that are not removed. Stops at two rows
  // with one id, and returns them.
  std::optional<std::pair<size_t, size_t>> fill(size_t start, size_t stop, Bucket* buckets) const;

 private:
  bool is_removed(size_t row) const { return removed && removed[row / 8] >> row % 8 & 1; }
  uint64_t hash(const Key& key) const;
  bool holds(const Bucket& bucket, const Key& key) const;
  int64_t live_row(const IdTable& table, const Bucket& bucket) const;
  const Bucket* probe(const IdTable& table, const Key& key, uint64_t hashed) const;
  int64_t find_anywhere(const Key& key, uint64_t hashed) const;
  void find_block(const Key* sought, size_t count, int64_t* rows) const;
};

}  // namespace adawidth
