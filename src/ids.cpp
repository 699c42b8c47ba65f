#include "ids.h"

#include <stdexcept>
#include <string>

namespace adawidth {
namespace {

[[noreturn]] void refuse_row(size_t row) {
  throw std::invalid_argument("the id of row " + std::to_string(row) +
                              " is damaged; store.verify() names the file");
}

}  // namespace

inline bool IdIndex::holds(const Lookup& lookup) const {
  const auto& [key, digest, line, slot] = lookup;
  if (!line->matches(slot, digest)) return false;
  if (!digest.is_long()) return true;
  const char* stored = text.span(line->last[slot] >> 16, key.value);
  return stored && std::memcmp(stored, key.text, key.value) == 0;
}

inline int64_t IdIndex::live_row(const IdTable& table, const Lookup& lookup) const {
  const size_t row = size_t{lookup.line->link[lookup.slot]} - 1;
  return row - table.start < table.size() && !is_removed(row) ? int64_t(row) : -1;
}

// Moves to the key's slot, or the empty one where it would go. False in a damaged, full table.
bool IdIndex::probe(const IdTable& table, Lookup& lookup) const {
  for (size_t step = 0; step < table.size(); ++step) {
    for (lookup.slot = 0; lookup.slot < IdLine::kSlots; ++lookup.slot)
      if (!lookup.line->link[lookup.slot] || holds(lookup)) return true;
    if (++lookup.line == table.lines + table.size()) lookup.line = table.lines;
  }
  return false;
}

uint64_t IdIndex::key_word(size_t row) const {
  const char* stored = keys.span(8 * (row - numbered), 8);
  if (!stored) refuse_row(row);
  return load<uint64_t>(stored);
}

Key IdIndex::key_at(size_t row) const {
  if (row < numbered) return {nullptr, row};
  if (!strings) return {nullptr, key_word(row)};
  const uint64_t begin = row > numbered ? key_word(row - 1) : 0, length = key_word(row) - begin;
  const char* stored = length <= kMaxIdBytes ? text.span(begin, length) : nullptr;
  if (!stored) refuse_row(row);
  return {stored, length};
}

void IdIndex::keys_at(const int64_t* rows, size_t count, Key* found) const {
  for (size_t i = 0; i < count; ++i) __builtin_prefetch(keys.span(8 * (rows[i] - numbered), 8));
  for (size_t i = 0; i < count; ++i) {
    if (rows[i] >= int64_t(size)) throw std::out_of_range("a row is out of range");
    found[i] = rows[i] < 0 ? Key{nullptr, kPaddingKey} : key_at(rows[i]);
    __builtin_prefetch(found[i].text);
  }
}

int64_t IdIndex::find_anywhere(const Key& key) const {
  if (!key.text) {
    if (strings || int64_t(key.value) < 0) return -1;
    if (key.value < numbered && !is_removed(key.value)) return int64_t(key.value);
  }
  for (const IdTable& table : tables)
    if (Lookup lookup = begin(table, key); probe(table, lookup))
      if (const int64_t row = live_row(table, lookup); row >= 0) return row;
  return -1;
}

IdTable IdIndex::first_table() const {
  static constexpr IdLine kEmptyLine = {};
  const bool mostly_numbered = tables.empty() || numbered > tables[0].size();
  return mostly_numbered ? IdTable{0, 0, &kEmptyLine} : tables[0];
}

// Without a branch on the slot, which could not be predicted.
void IdIndex::pick_slots(Lookup* group, size_t count) const {
  for (Lookup* lookup = group; lookup < group + count; ++lookup) {
    auto& [key, digest, line, slot] = *lookup;
    const size_t third = line->matches(2, digest);
    slot = (line->matches(1, digest) | third) + third;
    if (!digest.is_long()) continue;
    if (const char* stored = text.span(line->last[slot] >> 16, key.value)) {
      __builtin_prefetch(stored);
      __builtin_prefetch(stored + key.value);
    }
  }
}

size_t IdIndex::confirm(const IdTable& table, const Lookup* group, size_t count,
                        int64_t* __restrict rows) const {
  size_t unknown = count;
  for (size_t i = 0; i < count; ++i) {
    const Key& key = group[i].key;
    rows[i] = holds(group[i]) ? live_row(table, group[i]) : -1;
    if (rows[i] >= 0 || (!key.text && key.value == kPaddingKey)) continue;
    if ((rows[i] = find_anywhere(key)) < 0) unknown = std::min(unknown, i);
  }
  return unknown;
}

std::optional<std::pair<size_t, size_t>> IdIndex::fill(const IdTable& table, size_t start,
                                                       size_t stop, IdLine* lines) const {
  for (size_t first = start; first < stop; first += kWindow) {
    const size_t count = std::min(kWindow, stop - first);
    Lookup window[kWindow];
    for (size_t i = 0; i < count; ++i) window[i] = begin(table, key_at(first + i));
    for (size_t i = 0; i < count; ++i) {
      const size_t row = first + i;
      if (is_removed(row)) continue;
      probe(table, window[i]);
      const auto& [key, digest, found, slot] = window[i];
      IdLine& line = lines[found - lines];
      if (line.link[slot]) return std::pair{size_t{line.link[slot]} - 1, row};
      const uint64_t offset = digest.is_long() ? key_word(row) - key.value : 0;
      line.first[slot] = digest.first;
      line.last[slot] = digest.last | offset << 16;
      line.link[slot] = uint32_t(row + 1);
      line.kind[slot] = uint8_t(digest.kind);
    }
  }
  return std::nullopt;
}

}  // namespace adawidth
