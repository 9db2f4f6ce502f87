#pragma once

// The hashes by which KenLM's files know words and n-grams. The tables built from ARPA use them too.
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace sternway::search {

static_assert(std::endian::native == std::endian::little, "language models are read as little-endian");

/// A value at any alignment.
template <class T>
T load_unaligned(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// MurmurHash64A with the seed 0.
inline std::uint64_t hash_word(std::string_view word) {
  constexpr std::uint64_t kMultiplier = 0xc6a4a7935bd1e995;
  const auto fold_down = [](std::uint64_t bits) { return bits ^ (bits >> 47); };
  std::uint64_t hash = word.size() * kMultiplier;
  for (; word.size() >= 8; word.remove_prefix(8)) {
    hash ^= fold_down(load_unaligned<std::uint64_t>(word.data()) * kMultiplier) * kMultiplier;
    hash *= kMultiplier;
  }
  if (!word.empty()) {
    std::uint64_t tail = 0;
    for (std::size_t i = word.size(); i-- > 0;) tail = tail << 8 | static_cast<unsigned char>(word[i]);
    hash = (hash ^ tail) * kMultiplier;
  }
  return fold_down(fold_down(hash) * kMultiplier);
}

/// The hash of an n-gram with one more word in front. That of a unigram is its word's index.
inline std::uint64_t prepend_word(std::uint64_t ngram, std::uint32_t word) {
  return ngram * 0x7c9ba2733b63f585 ^ (std::uint64_t{word} + 1) * 0xf8574e1221634907;
}

}  // namespace sternway::search
