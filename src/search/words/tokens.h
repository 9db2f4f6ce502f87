#pragma once

// The tokens of a search's hypotheses, and the words that they make.
#include <span>
#include <vector>

#include "search/words/spelling.h"

namespace sternway::search {

struct Token {
  /// Its frames.
  std::int64_t start;
  std::int64_t end;
  std::int32_t label;
  /// Its highest log-probability in them.
  double peak;
};

/// Joins tokens into words.
class TranscriptBuilder {
 public:
  explicit TranscriptBuilder(const Spelling& spelling) : spelling_(&spelling) {}

  void add(const Token& token);
  void end_word();

  /// The words that have ended, and their text.
  Transcript& transcript() { return transcript_; }
  /// A builder that goes on from here, but has none of those.
  TranscriptBuilder without_ended_words() const;

 private:
  const Spelling* spelling_;
  Transcript transcript_;
  /// The unfinished word, with the logarithm of its confidence.
  Word word_;
  bool word_follows_space_ = false;
};

/// A path of `TokenTree`: the index of its last token.
using PathId = std::int32_t;

/// The tokens that hypotheses have finished but do not all agree on. A node comes after its parent.
class TokenTree {
 public:
  static constexpr PathId kEmpty = -1;

  PathId add(PathId previous, const Token& token) {
    if (nodes_.size() == INT32_MAX) throw std::bad_alloc();
    nodes_.push_back({token, previous});
    return static_cast<PathId>(nodes_.size() - 1);
  }

  /// The start of `path`, up to its last token that ends by `frame`.
  PathId cut_at(PathId path, std::int64_t frame) const;
  /// By path: whether it starts with `start`, which is not empty.
  std::vector<bool> paths_through(PathId start) const;

  void trace(PathId path, TranscriptBuilder& builder) const;

  /// Moves the tokens that all `live` paths start with to `settled`, and drops those that none has. Renumbers
  /// the paths in place.
  void keep_only(std::span<PathId* const> live, TranscriptBuilder& settled);

 private:
  struct Node {
    Token token;
    PathId previous;
  };

  std::vector<Node> nodes_;
};

}  // namespace sternway::search
