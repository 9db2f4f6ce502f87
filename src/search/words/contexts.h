#pragma once

#include <array>
#include <vector>

#include "search/words/language.h"

namespace sternway::search {

using ContextId = std::int32_t;

/// Stirs `value` into a 64-bit hash.
inline std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

/// The language model's contexts within one search, and the scores of words after them. Without a model there
/// is only the empty context, and every word scores 0.
class Contexts {
 public:
  static constexpr ContextId kEmpty = 0;

  struct Transition {
    float log10_probability;
    ContextId next;
  };

  explicit Contexts(const Language& language);

  /// A word ends again in each frame that offers a space, so recent answers are kept.
  Transition follow(ContextId context, WordId word) {
    Recent& recent = recent_[mix(context, std::uint64_t{word} << 32) % recent_.size()];
    if (recent.context != context || recent.word != word) recent = {context, word, look_up(context, word)};
    return recent.transition;
  }

  /// Equal for contexts of the same words.
  std::uint64_t hash(ContextId context) const { return hashes_[context]; }

  /// Drops all other contexts, and renumbers these in place.
  void keep_only(std::span<ContextId* const> live);

 private:
  struct Recent {
    ContextId context = -1;
    WordId word = kNoWord;
    Transition transition{};
  };

  Transition look_up(ContextId context, WordId word);
  std::span<ContextWord> words_of(ContextId context) {
    return std::span(words_).subspan(context * size_, size_);
  }

  const NgramTable* model_;
  const Lexicon& lexicon_;
  /// The words in each context.
  std::size_t size_;
  std::vector<ContextWord> words_;
  std::vector<std::uint64_t> hashes_;
  std::array<Recent, 128> recent_{};
};

}  // namespace sternway::search
