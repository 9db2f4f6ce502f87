#include "search/words/spelling.h"

#include <algorithm>
#include <set>

#include "base/check.h"

namespace sternway::search {
namespace {

constexpr std::string_view kOp = "CtcDecoder";
/// U+2581, with which SentencePiece marks a word's start, and U+2047.
constexpr std::string_view kWordStart = "\xe2\x96\x81";
constexpr std::string_view kUnknownSign = "\xe2\x81\x87";

/// The name in a label such as `<pad>` or `[UNK]`, in lower case. Empty for an ordinary label.
std::string special_name(std::string_view label) {
  std::string name;
  if ((label.starts_with('<') && label.ends_with('>')) || (label.starts_with('[') && label.ends_with(']'))) {
    append_folded(label.substr(1, label.size() - 2), CaseFolding::lower, name);
  }
  return name;
}

std::int32_t find_blank(const std::vector<std::string>& labels, std::optional<std::int64_t> blank) {
  const std::int64_t classes = std::ssize(labels);
  if (classes == 0 || classes > INT32_MAX)
    fail(kOp, "there are ", classes, " labels, but must be one for each class");
  if (blank) {
    if (*blank < -classes || *blank >= classes) {
      fail(kOp, "blank is ", *blank, ", but there are ", classes, " labels; it must be in [", -classes, ", ",
           classes, ")");
    }
    return static_cast<std::int32_t>(*blank < 0 ? *blank + classes : *blank);
  }
  // A vocabulary that names its blank may have padding too.
  for (const std::string_view name : {"blank", "blk", "", "pad"}) {
    const auto found = std::ranges::find_if(labels, [&](const std::string& label) {
      return name.empty() ? label.empty() : special_name(label) == name;
    });
    if (found != labels.end()) return static_cast<std::int32_t>(found - labels.begin());
  }
  fail(kOp, "no label is '', '<pad>', '<blank>' or '<blk>', so `blank` must say which class is the blank");
}

/// Each label's text, with a space for each break between words.
std::vector<std::string> texts_of(const std::vector<std::string>& labels, std::int32_t blank) {
  const auto any_label = [&](const auto& test) { return std::ranges::any_of(labels, test); };
  const auto continues_word = [](const std::string& label) {
    return label.size() > 2 && label.starts_with("##");
  };
  const bool marks_starts = any_label([](const std::string& label) { return label.starts_with(kWordStart); });
  const bool marks_continuations = !marks_starts && any_label(continues_word);
  const bool is_subword = marks_starts || marks_continuations;
  const bool bar_is_space = !is_subword && !any_label([](const std::string& label) { return label == " "; });

  std::vector<std::string> texts;
  for (std::string text : labels) {
    const std::string name = special_name(text);
    if (std::ssize(texts) == blank || name == "s" || name == "/s" || name == "pad") {
      text.clear();
    } else if (name == "unk") {
      text = is_subword ? join(" ", kUnknownSign, " ") : std::string(kUnknownSign);
    } else if (name == "space" || (text == "|" && bar_is_space)) {
      text.assign(1, ' ');
    } else if (marks_continuations && !text.empty()) {
      text = continues_word(text) ? text.substr(2) : join(" ", text);
    }
    for (std::size_t at = 0; (at = text.find(kWordStart, at)) != std::string::npos;) {
      text.replace(at, kWordStart.size(), 1, ' ');
    }
    texts.push_back(std::move(text));
  }
  return texts;
}

/// The characters of the labels' texts. Those of tags such as `[noise]` say nothing about the script.
std::set<char32_t> characters_of(const std::vector<std::string>& texts) {
  std::set<char32_t> characters;
  for (std::string_view text : texts) {
    if (!special_name(text.substr(text.starts_with(' ') ? 1 : 0)).empty()) continue;
    while (!text.empty()) characters.insert(code_point(take_character(text)));
  }
  return characters;
}

/// How many of some words have each trait.
struct WordTraits {
  std::size_t words = 0;
  std::size_t single_character = 0;
  std::size_t with_capital = 0;
  std::size_t with_lower = 0;
};

WordTraits traits_of(std::span<const std::string_view> words) {
  WordTraits traits;
  for (std::string_view word : words) {
    if (!special_name(word).empty()) continue;
    std::size_t characters = 0;
    bool has_capital = false;
    bool has_lower = false;
    for (; !word.empty(); ++characters) {
      const char32_t letter = code_point(take_character(word));
      has_capital = has_capital || to_lower(letter) != letter;
      has_lower = has_lower || is_lower(letter);
    }
    ++traits.words;
    traits.single_character += characters == 1 ? 1 : 0;
    traits.with_capital += has_capital ? 1 : 0;
    traits.with_lower += has_lower ? 1 : 0;
  }
  return traits;
}

/// Characters are the unit if two of three signs say so, or if the script does and there is no model. No sign
/// is enough alone: Chinese may be cut into words, and a model's words may be spelled letters or digits.
TextUnit choose_unit(const std::set<char32_t>& characters, const WordTraits& traits, bool has_model) {
  const bool script_is_unspaced = 2 * std::ranges::count_if(characters, is_unspaced) > std::ssize(characters);
  const bool labels_lack_space = !characters.contains(' ');
  const bool model_has_characters = 10 * traits.single_character > 9 * traits.words;
  const bool by_character =
      has_model ? +script_is_unspaced + labels_lack_space + model_has_characters >= 2 : script_is_unspaced;
  return by_character ? TextUnit::character : TextUnit::word;
}

/// Case matters only if the labels have some letter in both cases, and the words use both as well. A few
/// stray words in the other case do not count.
CaseFolding choose_folding(const std::set<char32_t>& characters, const WordTraits& traits) {
  constexpr char32_t kDottedCapitalI = 0x130;
  constexpr char32_t kDotlessI = 0x131;
  const bool labels_have_both = std::ranges::any_of(characters, [&](char32_t letter) {
    return to_lower(letter) != letter && characters.contains(to_lower(letter));
  });
  const bool words_have_both = 100 * std::min(traits.with_capital, traits.with_lower) >=
                               std::max(traits.with_capital, traits.with_lower);
  if (labels_have_both && words_have_both) return CaseFolding::none;
  return characters.contains(kDottedCapitalI) || characters.contains(kDotlessI) ? CaseFolding::turkish
                                                                                : CaseFolding::lower;
}

}  // namespace

Spelling::Spelling(const std::vector<std::string>& labels, const DecoderSetup& setup,
                   std::span<const std::string_view> words)
    : blank_(find_blank(labels, setup.blank)) {
  const std::vector<std::string> texts = texts_of(labels, blank_);
  const std::set<char32_t> characters = characters_of(texts);
  const WordTraits traits = traits_of(words);
  unit_ = setup.unit.value_or(choose_unit(characters, traits, setup.model.has_value()));
  folding_ = choose_folding(characters, traits);

  for (const std::string& text : texts) {
    pieces_.push_back(cut_into_pieces(text));
    const std::string key = word_key(text);
    for (std::string_view rest = key; !rest.empty();) {
      const char32_t character = code_point(take_character(rest));
      if (character >= has_character_.size()) has_character_.resize(character + 1);
      has_character_[character] = true;
    }
  }
}

std::vector<Piece> Spelling::cut_into_pieces(std::string_view text) const {
  std::vector<Piece> pieces;
  while (!text.empty()) {
    const std::string_view character = take_character(text);
    const bool is_space = character == " ";
    if (pieces.empty() || pieces.back().ending != Piece::Ending::none) pieces.emplace_back();
    Piece& piece = pieces.back();
    if (is_space) {
      piece.ending = Piece::Ending::space;
      continue;
    }
    piece.text += character;
    append_folded(character, folding_, piece.key);
    ++piece.characters;
    if (unit_ == TextUnit::character) piece.ending = Piece::Ending::word;
  }
  return pieces;
}

std::string Spelling::word_key(std::string_view word) const {
  std::string key;
  append_folded(word, folding_, key);
  return key;
}

std::string Spelling::phrase_key(std::string_view text) const {
  std::string key;
  for_each_unit(text, [&](std::string_view unit) {
    append_folded(unit, folding_, key);
    key += ' ';
  });
  return key;
}

bool Spelling::can_spell(std::string_view key) const {
  while (!key.empty()) {
    const char32_t character = code_point(take_character(key));
    if (character != ' ' && (character >= has_character_.size() || !has_character_[character])) return false;
  }
  return true;
}

}  // namespace sternway::search
