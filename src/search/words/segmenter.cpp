#include "search/words/segmenter.h"

#include "base/check.h"

namespace sternway::search {
namespace {

constexpr int kLongestWord = 63;

std::vector<std::string> keys_of(const Spelling& spelling, const std::vector<std::string>& words) {
  std::vector<std::string> keys;
  for (const std::string& word : words) {
    std::string key = spelling.phrase_key(word);
    if (std::ranges::count(key, ' ') > kLongestWord) {
      fail("CtcDecoder", "the allowed word '", word, "' has over ", kLongestWord, " characters");
    }
    if (!key.empty() && spelling.can_spell(key)) keys.push_back(std::move(key));
  }
  if (keys.empty()) fail("CtcDecoder", "the labels can spell none of allowed_words");
  return keys;
}

}  // namespace

Segmenter::Segmenter(const Spelling& spelling, const std::vector<std::string>& words)
    : Segmenter(keys_of(spelling, words)) {}

Segmenter::Segmenter(const std::vector<std::string>& keys) : trie_(keys), lengths_(trie_.size()) {
  for (std::size_t i = 0; i < keys.size(); ++i) {
    lengths_[trie_.node_of_key(i)].of_words = std::uint64_t{1} << std::ranges::count(keys[i], ' ');
  }
  std::vector<int> characters(trie_.size());
  for (TrieNode node = 1; node < trie_.size(); ++node) {
    const bool ends_character = trie_.last_byte(node) == ' ';
    characters[node] = characters[trie_.parent(node)] + (ends_character ? 1 : 0);
    if (!ends_character) continue;
    const Lengths& shorter = lengths_[trie_.suffix(node)];
    lengths_[node].of_starts = shorter.of_starts | std::uint64_t{1} << characters[node];
    lengths_[node].of_words |= shorter.of_words;
  }
}

bool Segmenter::follow(State& state, std::string_view character) const {
  for (const char byte : character) state.node = trie_.follow(state.node, byte);
  state.node = trie_.follow(state.node, ' ');
  const Lengths& lengths = lengths_[state.node];
  state.cuts = state.cuts << 1 & lengths.of_starts;
  if ((state.cuts & lengths.of_words) != 0) state.cuts |= 1;
  return state.cuts != 0;
}

}  // namespace sternway::search
