// What the id tables know a key by. Saved tables depend on it, so it is part of the store's format.
#pragma once

#include "bits.h"

namespace adawidth {

constexpr size_t kMaxIdBytes = 0xffff;
constexpr size_t kShortIdBytes = 16;

// An integer id, or with `text` a string id of `value` bytes.
struct Key {
  const char* text;
  uint64_t value;
};

// Equal for equal keys. Unless `is_long`, also different for different ones, so that most ids are
// found without reading their text.
struct Digest {
  uint64_t first, last;  // for a long key, a hash and its length
  uint32_t kind;         // 0 for an integer, else 1 + a short key's length, or kLong

  static constexpr uint32_t kLong = kShortIdBytes + 2;
  bool is_long() const { return kind == kLong; }
};

constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;

inline uint64_t mix(uint64_t a, uint64_t b) {
  const auto product = static_cast<unsigned __int128>(a) * b;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

inline Digest digest_of(const Key& key, uint64_t seed) {
  const auto [text, length] = key;
  if (!text) return {key.value, 0, 0};
  if (length > kShortIdBytes) {
    uint64_t state = seed * kGolden;
    const auto absorb = [&](const char* block) {
      state = mix(load<uint64_t>(block) ^ seed, load<uint64_t>(block + 8) ^ state);
    };
    for (size_t at = 0; at + 16 < length; at += 16) absorb(text + at);
    absorb(text + length - 16);
    return {state, length, Digest::kLong};
  }
  const uint32_t kind = uint32_t(1 + length);
  if (length >= 8) return {load<uint64_t>(text), load<uint64_t>(text + length - 8), kind};
  if (length >= 4) return {load<uint32_t>(text), load<uint32_t>(text + length - 4), kind};
  if (length == 0) return {0, 0, kind};
  return {uint64_t(uint8_t(text[0]) | uint8_t(text[length / 2]) << 8), uint8_t(text[length - 1]),
          kind};
}

inline uint32_t hash_of(const Digest& digest, uint64_t seed) {
  return mix(mix(digest.first ^ seed, digest.last ^ seed * kGolden) ^ digest.kind, kGolden) >> 32;
}

}  // namespace adawidth
