#pragma once

// What every form of an n-gram model offers, and the back-off rule that turns it into scores.
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/check.h"

namespace sternway::search {

/// A word's index in its model.
using WordId = std::uint32_t;

inline constexpr WordId kUnknownWord = 0;
inline constexpr WordId kNoWord = UINT32_MAX;

/// The log10 probability of `<unk>` in a model that does not list it, as in KenLM.
inline constexpr float kUnlistedUnknown = -100;

/// A context is the last order - 1 of these, newest first. Near a sentence's start it ends in `kNoWord`s.
struct ContextWord {
  WordId word = kNoWord;
  /// The back-off weight of the n-gram from this word to the newest; 0 if that is not listed.
  float backoff = 0;
};

struct NgramMatch {
  float log10_probability;
  std::size_t length;
};

/// Throws "NgramModel: `name``parts`".
template <class... Parts>
[[noreturn]] void fail_model(std::string_view name, const Parts&... parts) {
  fail("NgramModel", name, parts...);
}

class NgramTable {
 public:
  virtual ~NgramTable() = default;
  NgramTable(const NgramTable&) = delete;
  NgramTable& operator=(const NgramTable&) = delete;

  const std::string& name() const { return name_; }
  std::size_t order() const { return order_; }
  std::size_t context_size() const { return order_ - 1; }

  /// `kUnknownWord` if the model lacks it.
  virtual WordId find_word(std::string_view word) const = 0;
  /// All words in the order of their indices, each followed by a NUL. Empty if the file leaves them out.
  virtual std::string_view spellings() const = 0;
  /// Throws if the model's memory can no longer be read. Each public call starts with this.
  virtual void check_readable() const {}

  /// Scores `word` after `context`: the probability of the longest listed n-gram, and the back-off weights of
  /// all longer contexts. Writes the context that follows to `next`, which must not overlap `context`.
  NgramMatch score(std::span<const ContextWord> context, WordId word, std::span<ContextWord> next) const;
  float unigram_score(WordId word) const;

 protected:
  NgramTable(std::string name, std::size_t order) : name_(std::move(name)), order_(order) {}

  /// Finds the longest listed n-gram that is `word` after the newest words of `history`, which has no
  /// `kNoWord`. Each n-gram on the way sets `next[n - 1].backoff`, if `next` is that long.
  virtual NgramMatch find_longest(std::span<const ContextWord> history, WordId word,
                                  std::span<ContextWord> next) const = 0;

 private:
  std::string name_;
  std::size_t order_;
};

/// Calls `visit(id, word)` for each word of `NgramTable::spellings`.
template <class Visit>
void for_each_word(std::string_view spellings, const Visit& visit) {
  WordId id = 0;
  for (std::size_t end = 0; (end = spellings.find('\0')) != std::string_view::npos; ++id) {
    visit(id, spellings.substr(0, end));
    spellings.remove_prefix(end + 1);
  }
}

}  // namespace sternway::search
