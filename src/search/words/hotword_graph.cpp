#include "search/words/hotword_graph.h"

#include <cmath>

#include "base/check.h"
#include "search/words/language.h"

namespace sternway::search {

HotwordGraph::HotwordGraph(const Spelling& spelling, const std::vector<Hotword>& phrases)
    : unit_(spelling.unit()), folding_(spelling.folding()) {
  std::vector<std::string> keys;
  std::vector<double> weights;
  for (const auto& [phrase, weight] : phrases) {
    if (!(std::abs(weight) <= kLargestWeight)) {
      fail("CtcDecoder", "the hot phrase '", phrase, "' has the weight ", weight, ", but it must be from ",
           -kLargestWeight, " to ", kLargestWeight);
    }
    std::string key = spelling.phrase_key(phrase);
    if (!spelling.can_spell(key)) {
      unspellable_.push_back(phrase);
    } else if (!key.empty()) {
      keys.push_back(std::move(key));
      weights.push_back(weight);
    }
  }
  trie_ = PhraseTrie(keys);
  nodes_.resize(trie_.size() + 1);

  // A phrase that is listed twice has its last weight.
  for (std::size_t i = 0; i < keys.size(); ++i) at(trie_.node_of_key(i)).earned = weights[i];
  for (std::size_t i = 0; i < keys.size(); ++i) {
    TrieNode node = trie_.node_of_key(i);
    const double weight_per_byte = at(node).earned / static_cast<double>(keys[i].size());
    if (weight_per_byte <= 0) continue;
    at(node).is_favoured = true;
    for (std::size_t depth = keys[i].size() - 1; depth > 0; --depth) {
      node = trie_.parent(node);
      at(node).is_favoured = true;
      at(node).advance = std::max(at(node).advance, static_cast<float>(weight_per_byte * depth));
    }
  }
  for (TrieNode node = 1; node < trie_.size(); ++node) {
    const Node& suffix = at(trie_.suffix(node));
    at(node).earned += suffix.earned;
    at(node).advance = std::max(at(node).advance, suffix.advance);
    at(node).is_favoured |= suffix.is_favoured;
  }
}

}  // namespace sternway::search
