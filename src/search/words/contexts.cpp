#include "search/words/contexts.h"

namespace sternway::search {
namespace {

/// Stands for log10(0), so that scores stay finite and a weight of 0 ignores the model.
constexpr float kLeastScore = -1e4;

}  // namespace

Contexts::Contexts(const Language& language)
    : model_(language.model.get()),
      lexicon_(language.lexicon),
      size_(model_ != nullptr ? model_->context_size() : 0),
      words_(size_),
      hashes_(1) {}

Contexts::Transition Contexts::look_up(ContextId context, WordId word) {
  if (model_ == nullptr) return {0, kEmpty};
  if (hashes_.size() == INT32_MAX) throw std::bad_alloc();
  const auto next = static_cast<ContextId>(hashes_.size());
  words_.resize((hashes_.size() + 1) * size_);
  const auto score_of = [&](WordId each) {
    return model_->score(words_of(context), each, words_of(next)).log10_probability;
  };
  // The labels cannot tell "may" from "May", so the context decides.
  if (lexicon_.next_variant(word) != kNoWord) {
    WordId likeliest = word;
    while ((word = lexicon_.next_variant(word)) != kNoWord)
      if (score_of(word) > score_of(likeliest)) likeliest = word;
    word = likeliest;
  }
  float score = score_of(word);
  if (word == kUnknownWord && lexicon_.replaces_unknown()) {
    score = lexicon_.unknown_score();
    for (const ContextWord& earlier : words_of(context)) score += earlier.backoff;
  }
  std::uint64_t hash = 1;
  for (const ContextWord& recent : words_of(next)) hash = mix(hash, recent.word);
  hashes_.push_back(hash);
  return {std::clamp(score, kLeastScore, -kLeastScore), next};
}

void Contexts::keep_only(std::span<ContextId* const> live) {
  constexpr ContextId kDead = -1;
  std::vector<ContextId> moved(hashes_.size(), kDead);
  moved[kEmpty] = 0;
  for (const ContextId* const context : live) moved[*context] = 0;
  ContextId count = 0;
  for (ContextId old = 0; old < std::ssize(moved); ++old) {
    if (moved[old] == kDead) continue;
    if (count != old) std::ranges::copy(words_of(old), words_of(count).begin());
    hashes_[count] = hashes_[old];
    moved[old] = count++;
  }
  hashes_.resize(count);
  words_.resize(count * size_);
  for (ContextId* const context : live) *context = moved[*context];
  recent_.fill({});
}

}  // namespace sternway::search
