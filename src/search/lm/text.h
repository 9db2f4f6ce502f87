#pragma once

// The little that decoding must know about UTF-8 text: words, characters, letter case and scripts.
#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace sternway::search {

/// Removes the first word from `text`, with the ASCII white space before it. Empty if there is none.
inline std::string_view take_word(std::string_view& text) {
  const auto is_space = [](char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); };
  const auto begin = std::ranges::find_if_not(text, is_space);
  const auto end = std::find_if(begin, text.end(), is_space);
  text = {end, text.end()};
  return {begin, end};
}

/// Removes the first character from `text`, which is not empty: a byte, and any continuation bytes after it.
inline std::string_view take_character(std::string_view& text) {
  std::size_t size = 1;
  while (size < text.size() && (text[size] & 0xc0) == 0x80) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

/// The code point of a result of `take_character`; U+FFFD if it is not UTF-8.
char32_t code_point(std::string_view character);

/// The lower case of a capital of the Latin, Greek, Cyrillic, Armenian or Georgian script; else `letter`.
char32_t to_lower(char32_t letter);
/// Whether `letter` is the lower case of such a capital.
bool is_lower(char32_t letter);

/// Whether a character is of a script that puts no spaces between words, such as Chinese, Japanese or Thai.
bool is_unspaced(char32_t character);

enum class CaseFolding : std::uint8_t {
  none,
  lower,
  /// Lower case, in which I pairs with dotless i.
  turkish,
};

/// Appends `text` in the form in which labels, words and hot words are compared.
void append_folded(std::string_view text, CaseFolding folding, std::string& folded);

}  // namespace sternway::search
