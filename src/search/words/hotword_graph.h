#pragma once

#include <string>
#include <vector>

#include "search/words/byte_trie.h"
#include "search/words/spelling.h"

namespace sternway::search {

/// Hot phrases, matched against a text's keys byte by byte, so that its tokens do not matter. A step costs
/// the same for any number of phrases.
class HotwordGraph {
 public:
  struct Node {
    /// The weights of the phrases that end here.
    double earned = 0;
    /// An advance on the best unfinished phrase, in proportion to how much of it is there. It keeps the
    /// hypothesis in the beam, and is taken back if the phrase breaks off.
    float advance = 0;
    /// The text ends with all or a start of a phrase of positive weight.
    bool is_favoured = false;
  };

  HotwordGraph(const Spelling& spelling, const std::vector<Hotword>& phrases);

  /// Whether its keys are of the kind that `spelling` makes.
  bool suits(const Spelling& spelling) const {
    return spelling.unit() == unit_ && spelling.folding() == folding_;
  }
  const std::vector<std::string>& unspellable() const { return unspellable_; }

  TrieNode follow(TrieNode node, char byte) const { return trie_.follow(node, byte); }
  /// `node` may be `kOffTrie`.
  const Node& operator[](TrieNode node) const { return nodes_[node + 1]; }

 private:
  Node& at(TrieNode node) { return nodes_[node + 1]; }

  TextUnit unit_;
  CaseFolding folding_;
  std::vector<std::string> unspellable_;
  PhraseTrie trie_;
  /// The first is for `kOffTrie`.
  std::vector<Node> nodes_;
};

}  // namespace sternway::search
