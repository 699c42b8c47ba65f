#include "ids.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace adawidth {
namespace {

// A lookup misses the cache at its bucket and again at its text, so each step is taken for a whole
// block of keys, and fetches what the next step reads.
constexpr size_t kBlock = 128;
constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;

using Wide = unsigned __int128;

inline uint64_t mix(uint64_t a, uint64_t b) {
  const Wide product = Wide{a} * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// Up to 16 bytes as two words that, with the length, tell them from any others.
inline std::pair<uint64_t, uint64_t> words(const char* text, size_t length) {
  if (length >= 8) return {load<uint64_t>(text), load<uint64_t>(text + length - 8)};
  if (length >= 4) return {load<uint32_t>(text), load<uint32_t>(text + length - 4)};
  if (length == 0) return {0, 0};
  return {uint8_t(text[0]) | uint8_t(text[length / 2]) << 8, uint8_t(text[length - 1])};
}

inline bool same_text(const char* a, const char* b, size_t length) {
  return length <= 16 ? words(a, length) == words(b, length) : std::memcmp(a, b, length) == 0;
}

inline size_t home(const IdTable& table, uint64_t hashed) {
  return size_t(Wide{hashed} * table.size() >> 64);
}

// The first bucket from the key's home that is empty or that `accepts`; null in a full table.
template <class Accepts>
inline const Bucket* scan(const IdTable& table, uint64_t hashed, Accepts accepts) {
  const size_t size = table.size();
  size_t at = home(table, hashed);
  for (size_t step = 0; step < size; ++step) {
    const Bucket& bucket = table.buckets[at];
    if ((bucket.tag == uint32_t(hashed) && accepts(bucket)) || !bucket.link) return &bucket;
    if (++at == size) at = 0;
  }
  return nullptr;
}

[[noreturn]] void refuse_row(size_t row) {
  throw std::invalid_argument("the id of row " + std::to_string(row) +
                              " is damaged; store.verify() names the file");
}

}  // namespace

inline uint64_t IdIndex::hash(const Key& key) const {
  if (!key.text) return mix(mix(key.value ^ seed, kOdd), kOdd);
  uint64_t state = seed * kOdd;
  const char* next = key.text;
  size_t left = key.value;
  for (; left > 16; next += 16, left -= 16)
    state = mix(load<uint64_t>(next) ^ seed, load<uint64_t>(next + 8) ^ state);
  const auto [first, last] = words(next, left);
  return mix(mix(first ^ seed, last ^ state) ^ key.value, kOdd);
}

inline bool IdIndex::holds(const Bucket& bucket, const Key& key) const {
  if (!strings) return bucket.word == key.value;
  if (!key.text || (bucket.word & kMaxIdBytes) != key.value) return false;
  const char* stored = text.span(bucket.word >> 16, key.value);
  return stored && same_text(stored, key.text, key.value);
}

inline int64_t IdIndex::live_row(const IdTable& table, const Bucket& bucket) const {
  const size_t row = size_t{bucket.link} - 1;
  return row >= table.start && row < table.stop && !is_removed(row) ? int64_t(row) : -1;
}

const Bucket* IdIndex::probe(const IdTable& table, const Key& key, uint64_t hashed) const {
  return scan(table, hashed, [&](const Bucket& bucket) { return holds(bucket, key); });
}

Key IdIndex::key_at(size_t row) const {
  if (row < numbered) return {nullptr, row};
  const auto word = [&](size_t of) {
    const char* stored = keys.span(8 * (of - numbered), 8);
    if (!stored) refuse_row(row);
    return load<uint64_t>(stored);
  };
  if (!strings) return {nullptr, word(row)};
  const uint64_t begin = row > numbered ? word(row - 1) : 0, length = word(row) - begin;
  const char* stored = length <= kMaxIdBytes ? text.span(begin, length) : nullptr;
  if (!stored) refuse_row(row);
  return {stored, length};
}

int64_t IdIndex::find_anywhere(const Key& key, uint64_t hashed) const {
  if (!key.text) {
    if (strings || int64_t(key.value) < 0) return -1;
    if (key.value < numbered && !is_removed(key.value)) return int64_t(key.value);
  }
  for (const IdTable& table : tables)
    if (const Bucket* bucket = probe(table, key, hashed))
      if (const int64_t row = live_row(table, *bucket); row >= 0) return row;
  return -1;
}

// Most ids are live in the largest table, at the first bucket with their tag.
void IdIndex::find_block(const Key* sought, size_t count, int64_t* rows) const {
  const IdTable table = tables.front();
  uint64_t hashes[kBlock];
  const Bucket* found[kBlock];
  for (size_t i = 0; i < count; ++i) {
    hashes[i] = hash(sought[i]);
    const Bucket* first = table.buckets + home(table, hashes[i]);
    __builtin_prefetch(first);
    __builtin_prefetch(first + 1);
  }
  for (size_t i = 0; i < count; ++i) {
    found[i] = scan(table, hashes[i], [](const Bucket&) { return true; });
    if (strings && found[i]) __builtin_prefetch(text.span(found[i]->word >> 16, 0));
  }
  for (size_t i = 0; i < count; ++i) {
    const int64_t row = found[i] && holds(*found[i], sought[i]) ? live_row(table, *found[i]) : -1;
    rows[i] = row >= 0 ? row : find_anywhere(sought[i], hashes[i]);
  }
}

size_t IdIndex::find(const Key* sought, size_t count, int64_t* rows) const {
  if (tables.empty() || numbered > tables.front().stop - tables.front().start) {
    for (size_t i = 0; i < count; ++i) rows[i] = find_anywhere(sought[i], hash(sought[i]));
  } else {
    for (size_t i = 0; i < count; i += kBlock)
      find_block(sought + i, std::min(kBlock, count - i), rows + i);
  }
  for (size_t i = 0; i < count; ++i)
    if (rows[i] < 0 && (sought[i].text || sought[i].value != kPaddingKey)) return i;
  return count;
}

std::optional<std::pair<size_t, size_t>> IdIndex::fill(size_t start, size_t stop,
                                                       Bucket* buckets) const {
  const IdTable table{start, stop, buckets};
  for (size_t first = start; first < stop; first += kBlock) {
    const size_t count = std::min(kBlock, stop - first);
    Key block[kBlock];
    uint64_t hashes[kBlock];
    for (size_t i = 0; i < count; ++i) {
      block[i] = key_at(first + i);
      hashes[i] = hash(block[i]);
      __builtin_prefetch(buckets + home(table, hashes[i]));
    }
    for (size_t i = 0; i < count; ++i) {
      const size_t row = first + i;
      if (is_removed(row)) continue;
      Bucket& bucket = buckets[probe(table, block[i], hashes[i]) - buckets];  // at most half full
      if (bucket.link) return std::pair{size_t{bucket.link} - 1, row};
      uint64_t word = block[i].value;
      if (strings) word |= (load<uint64_t>(keys.span(8 * (row - numbered), 8)) - word) << 16;
      bucket = {word, uint32_t(hashes[i]), uint32_t(row + 1)};
    }
  }
  return std::nullopt;
}

}  // namespace adawidth
