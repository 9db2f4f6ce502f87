#pragma once

// Everything in a hypothesis's score but the acoustics: the language model, hot words and allowed words. It
// all follows from the text, whichever tokens spelled that.
#include <memory>

#include "search/words/contexts.h"
#include "search/words/hotword_graph.h"
#include "search/words/language.h"

namespace sternway::search {

/// A text, which may end in an unfinished word.
struct TextState {
  /// Stands for the text, in which a run of spaces is one and none leads.
  std::uint64_t hash = 1;
  /// Of its finished words and phrases.
  double score = 0;
  /// What its unfinished word will probably add to that.
  float outlook = 0;
  /// `HotwordGraph::Node::advance`.
  float advance = 0;
  ContextId context = Contexts::kEmpty;
  TrieNode word_node = kTrieRoot;
  TrieNode hot_node = kTrieRoot;
  /// Of the unfinished word.
  std::uint16_t characters = 0;
  bool ends_in_space = true;
  Segmenter::State segments{};

  /// The score by which unfinished texts are compared.
  double estimate() const { return score + (outlook + advance); }
};

class TextScorer {
 public:
  /// `hotwords` may be null.
  TextScorer(const Language& language, std::shared_ptr<const HotwordGraph> hotwords,
             const SearchOptions& options);

  /// The empty text, after the `context` of the options.
  TextState start(std::string_view context);

  /// Appends a label's text. Returns false, and leaves `text` useless, if no allowed text starts like that.
  bool append(TextState& text, std::int32_t label);
  /// Ends the last word and the sentence. Returns false if the last word is not allowed.
  bool finish(TextState& text);

  /// Equal for texts that any continuation adds the same to.
  std::uint64_t future_of(const TextState& text) const;

  Contexts& contexts() { return contexts_; }

 private:
  bool extend_word(TextState& text, const Piece& piece) const;
  bool end_word(TextState& text);
  bool add_space(TextState& text);
  /// The log10 probability that an unknown word pays beyond that of `<unk>`.
  double unknown_penalty(int characters, bool is_listed) const;
  WordId find_marker(std::string_view marker) const;

  const Language& language_;
  std::shared_ptr<const HotwordGraph> hotwords_;
  Contexts contexts_;
  /// The factor of log10 probabilities, and the bonus for a word. Both are 0 without a model.
  double model_weight_;
  double word_bonus_;
  double penalty_per_character_;
  bool scores_boundary_;
};

}  // namespace sternway::search
