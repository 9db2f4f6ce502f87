#pragma once

#include <string>
#include <vector>

#include "search/lm/hash_table.h"
#include "search/lm/hashes.h"
#include "search/lm/ngram_table.h"

namespace sternway::search {

/// Both in log10.
struct NgramWeights {
  float probability = 0;
  float backoff = 0;

  bool operator==(const NgramWeights&) const = default;
};

/// What an ARPA file lists.
struct ArpaEntries {
  HashTable<WordId> word_ids;
  /// As in `NgramTable::spellings`.
  std::string spellings{"<unk>\0", 6};
  std::vector<NgramWeights> unigrams{{.probability = kUnlistedUnknown}};
  /// By order, from 2 to one below the highest.
  std::vector<HashTable<NgramWeights>> middle;
  /// The probabilities of the highest order, if that is 2 or more.
  HashTable<float> highest;
};

/// A model in hash tables of our own.
class ArpaTable final : public NgramTable {
 public:
  ArpaTable(std::string name, std::size_t order, ArpaEntries entries)
      : NgramTable(std::move(name), order), entries_(std::move(entries)) {}

  WordId find_word(std::string_view word) const override {
    const WordId* const id = entries_.word_ids.find(hash_word(word));
    return id != nullptr ? *id : kUnknownWord;
  }

  std::string_view spellings() const override { return entries_.spellings; }

 private:
  /// Tries every order, since pruning may have removed an n-gram and kept a longer one that contains it.
  NgramMatch find_longest(std::span<const ContextWord> history, WordId word,
                          std::span<ContextWord> next) const override {
    const NgramWeights& unigram = entries_.unigrams[word];
    NgramMatch match{unigram.probability, 1};
    if (!next.empty()) next[0].backoff = unigram.backoff;
    std::uint64_t hash = word;
    for (std::size_t i = 0; i < history.size(); ++i) {
      hash = prepend_word(hash, history[i].word);
      if (i == entries_.middle.size()) {
        if (const float* const probability = entries_.highest.find(hash)) match = {*probability, i + 2};
      } else if (const NgramWeights* const weights = entries_.middle[i].find(hash)) {
        match = {weights->probability, i + 2};
        next[i + 1].backoff = weights->backoff;
      }
    }
    return match;
  }

  ArpaEntries entries_;
};

}  // namespace sternway::search
