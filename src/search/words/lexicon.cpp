#include "search/words/lexicon.h"

#include <cmath>
#include <utility>

namespace sternway::search {
namespace {

/// ARPA files write log10(0) as -99.
constexpr float kImpossible = -99;

/// One word in a thousand.
constexpr float kAssumedUnknown = -3;

bool is_marker(std::string_view word) { return word == "<unk>" || word == "<s>" || word == "</s>"; }

}  // namespace

Lexicon::Lexicon(const Spelling& spelling, const NgramTable* model, const DecoderSetup& setup)
    : is_closed_(setup.allowed_words && spelling.unit() == TextUnit::word) {
  Words words;
  if (model != nullptr) {
    for_each_word(model->spellings(), [&](WordId id, std::string_view word) {
      if (is_marker(word)) return;
      words.keys.push_back(spelling.word_key(word));
      words.ids.push_back(id);
    });
    if (model->spellings().empty() && !setup.known_words && !setup.allowed_words) {
      fail("CtcDecoder", model->name(),
           " was built without its words (build_binary -v), so they must be given");
    }
    unknown_score_ = model->unigram_score(kUnknownWord);
    replaces_unknown_ = unknown_score_ <= kImpossible;
    if (replaces_unknown_) unknown_score_ = kAssumedUnknown;
  }
  index(words, model);
  link_variants(words);

  if (const auto& listed = setup.allowed_words ? setup.allowed_words : setup.known_words) {
    words = look_up(*listed, spelling, model);
    index(words, model);
  }
  if (model == nullptr && !is_closed_) return;
  if (std::ranges::none_of(words.keys, [&](const std::string& key) { return spelling.can_spell(key); })) {
    fail("CtcDecoder", "the labels can spell none of ",
         is_closed_ || model == nullptr ? "allowed_words" : join("the known words of ", model->name()),
         words.keys.empty() ? "" : join(", such as '", words.keys[words.keys.size() / 2], "'"));
  }
}

Lexicon::Words Lexicon::look_up(const std::vector<std::string>& listed, const Spelling& spelling,
                                const NgramTable* model) const {
  Words words;
  const auto add = [&](std::string_view word) {
    std::string key = spelling.word_key(word);
    WordId id = word_at(follow(kTrieRoot, key));
    if (id == kNoWord) id = model != nullptr ? model->find_word(word) : kUnknownWord;
    if (is_marker(word) || (id == kUnknownWord && !is_closed_)) return;
    words.keys.push_back(std::move(key));
    words.ids.push_back(id);
  };
  for (const std::string& entry : listed) spelling.for_each_unit(entry, add);
  return words;
}

void Lexicon::index(const Words& words, const NgramTable* model) {
  trie_ = ByteTrie(words.keys);
  nodes_.assign(trie_.size(), {.best_below = -HUGE_VALF});
  for (std::size_t i = 0; i < words.ids.size(); ++i) {
    const float score = words.ids[i] == kUnknownWord
                            ? unknown_score_
                            : std::max(model->unigram_score(words.ids[i]), kImpossible);
    Node& node = nodes_[trie_.node_of_key(i)];
    if (score > node.best_below) node = {.word = words.ids[i], .best_below = score};
  }
  for (TrieNode node = trie_.size() - 1; node > kTrieRoot; --node) {
    float& best = nodes_[trie_.parent(node)].best_below;
    best = std::max(best, nodes_[node].best_below);
  }
}

void Lexicon::link_variants(const Words& words) {
  for (std::size_t i = 0; i < words.ids.size(); ++i) {
    const WordId first = nodes_[trie_.node_of_key(i)].word;
    const WordId variant = words.ids[i];
    if (variant == first || first == kNoWord) continue;
    const std::size_t needed = std::size_t{std::max(first, variant)} + 1;
    if (next_variants_.size() < needed) next_variants_.resize(needed, kNoWord);
    next_variants_[variant] = std::exchange(next_variants_[first], variant);
  }
}

}  // namespace sternway::search
