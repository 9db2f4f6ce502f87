#pragma once

// What the labels spell, and the keys by which their text is compared with words. A key is text whose case
// has been folded, where case does not matter.
#include <span>
#include <string>
#include <vector>

#include "search/lm/text.h"
#include "sternway/ctc_decoder.h"

namespace sternway::search {

/// A run of a label's text that lies within one word. The text " the" is an empty piece that ends with a
/// space, and then "the".
struct Piece {
  enum class Ending : std::uint8_t {
    /// The word goes on.
    none,
    /// The word ends, and the next one touches it.
    word,
    space,
  };

  std::string text{};
  std::string key{};
  std::int32_t characters = 0;
  Ending ending = Ending::none;
};

class Spelling {
 public:
  /// `words` are those that the labels are to spell: the model's, or else the allowed ones. They help to
  /// choose the unit and the case folding.
  Spelling(const std::vector<std::string>& labels, const DecoderSetup& setup,
           std::span<const std::string_view> words);

  std::int64_t classes() const { return std::ssize(pieces_); }
  std::int32_t blank() const { return blank_; }
  TextUnit unit() const { return unit_; }
  CaseFolding folding() const { return folding_; }

  std::span<const Piece> pieces(std::int32_t label) const { return pieces_[label]; }

  /// Calls `visit` on each word of a text, or on each character of its words.
  template <class Visit>
  void for_each_unit(std::string_view text, const Visit& visit) const {
    for (std::string_view word; !(word = take_word(text)).empty();) {
      if (unit_ == TextUnit::word) visit(word);
      while (unit_ == TextUnit::character && !word.empty()) visit(take_character(word));
    }
  }

  std::string word_key(std::string_view word) const;
  /// The keys of a text's units, each followed by a space.
  std::string phrase_key(std::string_view text) const;
  /// Whether some label has each character of a key.
  bool can_spell(std::string_view key) const;

 private:
  std::vector<Piece> cut_into_pieces(std::string_view text) const;

  std::int32_t blank_;
  TextUnit unit_;
  CaseFolding folding_;
  /// By label.
  std::vector<std::vector<Piece>> pieces_;
  /// By code point: whether a label's key has it.
  std::vector<bool> has_character_;
};

}  // namespace sternway::search
