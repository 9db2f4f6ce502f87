#pragma once

#include <vector>

#include "search/words/byte_trie.h"
#include "search/words/spelling.h"

namespace sternway::search {

/// Restricts text without spaces to sequences of allowed words. Such text can be cut in several ways, so a
/// state follows all of them at once.
class Segmenter {
 public:
  struct State {
    /// Bit n is set if the text less its last n characters is whole words, and those characters start a word.
    std::uint64_t cuts = 1;
    TrieNode node = kTrieRoot;

    bool is_between_words() const { return (cuts & 1) != 0; }
  };

  Segmenter(const Spelling& spelling, const std::vector<std::string>& words);

  /// Adds the key of one character. Returns whether the text can still become allowed words.
  bool follow(State& state, std::string_view character) const;

 private:
  /// Bit n is set if the last n characters at a node start a word, or are one.
  struct Lengths {
    std::uint64_t of_starts = 0;
    std::uint64_t of_words = 0;
  };

  explicit Segmenter(const std::vector<std::string>& keys);

  PhraseTrie trie_;
  std::vector<Lengths> lengths_;
};

}  // namespace sternway::search
