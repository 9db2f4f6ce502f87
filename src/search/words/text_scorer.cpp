#include "search/words/text_scorer.h"

#include <numbers>

namespace sternway::search {
namespace {

/// An unknown word pays for its spelling: `unk_score_offset` for each so many characters. The default offset
/// makes that one chance in ten for each, about what a letter of a new English word has. At a fixed price, a
/// thorough search would run known words into an unknown neighbour to get them for free.
constexpr double kCharactersPerOffset = 10;

/// The most characters that a hot or allowed word pays for. Its spelling is given, so it should cost about
/// what a rare word of the model does. With none, a long list of hot words would fire on common words.
constexpr int kListedCharacters = 4;

}  // namespace

TextScorer::TextScorer(const Language& language, std::shared_ptr<const HotwordGraph> hotwords,
                       const SearchOptions& options)
    : language_(language),
      hotwords_(std::move(hotwords)),
      contexts_(language),
      model_weight_(language.model ? options.alpha * std::numbers::ln10 : 0),
      word_bonus_(language.model ? options.beta : 0),
      penalty_per_character_(options.unk_score_offset /
                             (language.spelling.unit() == TextUnit::word ? kCharactersPerOffset : 1)),
      scores_boundary_(options.score_boundary && language.model) {}

TextState TextScorer::start(std::string_view context) {
  TextState text;
  const auto follow = [&](WordId word) { text.context = contexts_.follow(text.context, word).next; };
  if (const WordId marker = find_marker("<s>"); marker != kUnknownWord) follow(marker);
  const Lexicon& lexicon = language_.lexicon;
  language_.spelling.for_each_unit(context, [&](std::string_view unit) {
    const WordId word = lexicon.word_at(lexicon.follow(kTrieRoot, language_.spelling.word_key(unit)));
    follow(word != kNoWord ? word : kUnknownWord);
  });
  return text;
}

WordId TextScorer::find_marker(std::string_view marker) const {
  return scores_boundary_ ? language_.model->find_word(marker) : kUnknownWord;
}

double TextScorer::unknown_penalty(int characters, bool is_listed) const {
  return penalty_per_character_ * (is_listed ? std::min(characters, kListedCharacters) : characters);
}

bool TextScorer::append(TextState& text, std::int32_t label) {
  for (const Piece& piece : language_.spelling.pieces(label)) {
    if (piece.characters > 0 && !extend_word(text, piece)) return false;
    if (piece.ending == Piece::Ending::word && !end_word(text)) return false;
    if (piece.ending == Piece::Ending::space && !add_space(text)) return false;
  }
  return true;
}

bool TextScorer::extend_word(TextState& text, const Piece& piece) const {
  const Lexicon& lexicon = language_.lexicon;
  text.word_node = lexicon.follow(text.word_node, piece.key);
  if (text.word_node == kOffTrie && lexicon.is_closed()) return false;
  if (language_.segmenter && !language_.segmenter->follow(text.segments, piece.key)) return false;
  for (const char byte : piece.text) text.hash = mix(text.hash, static_cast<unsigned char>(byte));
  text.characters = std::min<int>(text.characters + piece.characters, UINT16_MAX);
  text.ends_in_space = false;

  bool is_favoured = false;
  if (hotwords_) {
    for (const char byte : piece.key) text.hot_node = hotwords_->follow(text.hot_node, byte);
    const HotwordGraph::Node& hot = (*hotwords_)[text.hot_node];
    text.advance = hot.advance;
    is_favoured = hot.is_favoured;
  }
  const double best = text.word_node != kOffTrie
                          ? lexicon.best_below(text.word_node)
                          : lexicon.unknown_score() + unknown_penalty(text.characters, is_favoured);
  text.outlook = static_cast<float>(model_weight_ * best + word_bonus_);
  return true;
}

bool TextScorer::end_word(TextState& text) {
  if (text.characters == 0) return true;
  const WordId word = language_.lexicon.word_at(text.word_node);
  if (word == kNoWord && language_.lexicon.is_closed()) return false;

  bool is_favoured = false;
  if (hotwords_) {
    text.hot_node = hotwords_->follow(text.hot_node, ' ');
    const HotwordGraph::Node& hot = (*hotwords_)[text.hot_node];
    text.score += hot.earned;
    text.advance = hot.advance;
    is_favoured = hot.is_favoured;
  }
  const bool is_known = word != kNoWord && word != kUnknownWord;
  const auto [log10_probability, next] = contexts_.follow(text.context, is_known ? word : kUnknownWord);
  const double penalty = is_known ? 0 : unknown_penalty(text.characters, is_favoured || word == kUnknownWord);
  text.score += model_weight_ * (log10_probability + penalty) + word_bonus_;
  text.outlook = 0;
  text.context = next;
  text.word_node = kTrieRoot;
  text.characters = 0;
  return true;
}

bool TextScorer::add_space(TextState& text) {
  if (!end_word(text) || !text.segments.is_between_words()) return false;
  if (!text.ends_in_space) text.hash = mix(text.hash, ' ');
  text.ends_in_space = true;
  text.segments = {};
  return true;
}

bool TextScorer::finish(TextState& text) {
  if (!add_space(text)) return false;
  if (const WordId marker = find_marker("</s>"); marker != kUnknownWord) {
    text.score += model_weight_ * contexts_.follow(text.context, marker).log10_probability;
  }
  text.outlook = 0;
  text.advance = 0;
  return true;
}

std::uint64_t TextScorer::future_of(const TextState& text) const {
  const auto pair = [](std::uint32_t high, std::uint32_t low) { return std::uint64_t{high} << 32 | low; };
  const std::uint64_t hash = mix(contexts_.hash(text.context), pair(text.word_node, text.hot_node));
  return mix(mix(hash, pair(text.segments.node, text.characters)), text.segments.cuts);
}

}  // namespace sternway::search
