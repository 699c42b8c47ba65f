// The id index against a std::map, then on damaged tables and columns, where only the sanitizers
// and the range of the rows can judge it. Every buffer has exactly the size that it needs.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <stdexcept>
#include <string>

#include "ids.h"

using namespace adawidth;

namespace {

std::mt19937_64 random_bits(0);

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "id_tables: %s\n", what);
  std::exit(1);
}

struct Runs {
  std::vector<char> saved, added;

  Runs(const char* data, size_t split, size_t size)
      : saved(data, data + split), added(data + split, data + size) {}
  ByteRuns view() const { return {saved.data(), added.data(), saved.size(), added.size()}; }
};

template <class T>
void spoil(std::vector<T>& values) {
  const size_t size = values.size() * sizeof(T);
  auto* bytes = reinterpret_cast<unsigned char*>(values.data());
  for (size_t i = random_bits() % 4 ? size / 32 : size; i-- > 0;)
    bytes[random_bits() % size] = random_bits() % 2 ? 0xff : random_bits();
}

void check(bool strings, size_t count) {
  std::map<std::string, int64_t> row_of;
  std::vector<std::vector<char>> names;  // the stored ids, then as many that are absent
  while (names.size() < 2 * count) {
    std::string name(strings ? 1 + random_bits() % 40 : 7, 0);
    for (char& letter : name) letter = strings ? 'a' + random_bits() % 2 : random_bits();
    if (row_of.emplace(name, names.size()).second) names.emplace_back(name.begin(), name.end());
  }
  std::vector<Key> sought;
  std::vector<uint64_t> words;
  std::string all_text;
  const size_t split = 1 + random_bits() % count;
  size_t text_split = 0;
  for (const auto& name : names) {
    uint64_t integer = 0;
    if (!strings) std::memcpy(&integer, name.data(), name.size());
    sought.push_back(strings ? Key{name.data(), name.size()} : Key{nullptr, integer});
    if (words.size() == count) continue;
    if (strings) all_text.append(name.begin(), name.end());
    words.push_back(strings ? all_text.size() : integer);
    if (words.size() == split) text_split = all_text.size();
  }
  Runs keys(reinterpret_cast<const char*>(words.data()), 8 * split, 8 * count);
  Runs text(all_text.data(), text_split, all_text.size());
  std::vector<uint8_t> removed((count + 7) / 8);
  IdIndex index;
  index.strings = strings, index.seed = random_bits(), index.size = count;
  index.keys = keys.view(), index.text = text.view(), index.removed = removed.data();
  std::vector<IdLine> first(split), second(count - split);
  require(!index.fill({0, split, first.data()}, 0, split, first.data()),
          "distinct ids were called twins");
  index.tables.push_back({0, split, first.data()});
  if (split < count) {
    require(!index.fill({split, count, second.data()}, split, count, second.data()),
            "distinct ids were called twins");
    index.tables.push_back({split, count, second.data()});
  }
  for (size_t row = 0; row < count; row += 8) removed[row / 8] = 1;

  std::vector<int64_t> rows(sought.size());
  const auto read = [&](size_t i) { return sought[i]; };
  require(index.find(sought.size(), read, rows.data()) == 0, "the first unknown id");
  for (size_t i = 0; i < rows.size(); ++i)
    require(rows[i] == (i < count && i % 8 ? int64_t(i) : -1), "a wrong row");

  spoil(first), spoil(second), spoil(keys.saved), spoil(keys.added);
  index.find(sought.size(), read, rows.data());
  for (int64_t row : rows) require(row >= -1 && row < int64_t(count), "a row out of range");
  for (size_t row = 0; row < count; ++row) {
    try {
      IdLine fresh = {};
      index.fill({row, row + 1, &fresh}, row, row + 1, &fresh);
    } catch (const std::invalid_argument&) {
    }
  }
}

}  // namespace

int main() {
  for (size_t count = 1; count < 300; count += 1 + count / 20)
    for (bool strings : {false, true}) check(strings, count);
  std::puts("id_tables: ok");
}
