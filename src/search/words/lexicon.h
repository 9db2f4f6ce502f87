#pragma once

#include <vector>

#include "search/lm/ngram_table.h"
#include "search/words/byte_trie.h"
#include "search/words/spelling.h"

namespace sternway::search {

/// The words that a search knows, as a trie over their keys. It tells which word of the model a text is, and
/// how probable a word can still become while it is being spelled.
class Lexicon {
 public:
  /// `model` may be null.
  Lexicon(const Spelling& spelling, const NgramTable* model, const DecoderSetup& setup);

  /// Whether words outside it are forbidden.
  bool is_closed() const { return is_closed_; }

  TrieNode follow(TrieNode node, std::string_view key) const {
    for (std::size_t i = 0; i < key.size() && node != kOffTrie; ++i) node = trie_.child(node, key[i]);
    return node;
  }

  /// `kNoWord` if no word ends at `node`, and `kUnknownWord` for an allowed word that the model lacks.
  WordId word_at(TrieNode node) const { return node == kOffTrie ? kNoWord : nodes_[node].word; }
  /// The next word of the model with the same key, as "May" follows "may". `kNoWord` after the last.
  WordId next_variant(WordId word) const {
    return word < next_variants_.size() ? next_variants_[word] : kNoWord;
  }
  /// The best log10 unigram probability of the words that start like this.
  float best_below(TrieNode node) const { return nodes_[node].best_below; }

  /// The log10 unigram probability of `<unk>`.
  float unknown_score() const { return unknown_score_; }
  /// The model rules `<unk>` out, which would make any error better than one unknown word. `unknown_score` is
  /// then a typical rate of unknown words.
  bool replaces_unknown() const { return replaces_unknown_; }

 private:
  struct Node {
    WordId word = kNoWord;
    float best_below;
  };
  struct Words {
    std::vector<std::string> keys;
    std::vector<WordId> ids;
  };

  /// Of words with the same key, the most probable one is kept.
  void index(const Words& words, const NgramTable* model);
  /// Chains the others to that one. `words` are the model's, and have been indexed.
  void link_variants(const Words& words);
  /// The words of `listed`, with the indices that they have in the lexicon so far or else in the model.
  Words look_up(const std::vector<std::string>& listed, const Spelling& spelling,
                const NgramTable* model) const;

  ByteTrie trie_;
  std::vector<Node> nodes_;
  /// By word, up to the last that has a variant.
  std::vector<WordId> next_variants_;
  bool is_closed_;
  float unknown_score_ = 0;
  bool replaces_unknown_ = false;
};

}  // namespace sternway::search
