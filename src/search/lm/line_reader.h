#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "search/lm/ngram_table.h"
#include "sternway/ngram_model.h"

namespace sternway::search {

/// Splits a model's text into lines, a block at a time. It drops a byte order mark, and refuses what is
/// plainly not UTF-8 text.
class LineReader {
 public:
  LineReader(std::string_view name, const NgramModel::Source& source);

  /// The next line that is neither blank nor a `#` comment, without white space around it; empty at the end.
  /// It lasts until the next call, and the byte after it is white space.
  std::string_view next();

  /// The number of that line, from 1.
  std::uint64_t line_number() const { return line_number_; }

  template <class... Parts>
  [[noreturn]] void fail_at(std::uint64_t line, const Parts&... parts) const {
    fail_model(name_, ", line ", line, ": ", parts...);
  }
  template <class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    fail_at(line_number_, parts...);
  }

 private:
  /// Moves the unread bytes to the front and fills the rest. At the end, it ends the last line.
  void refill();
  void refuse_other_formats() const;

  std::string_view name_;
  const NgramModel::Source& source_;
  std::vector<char> buffer_;
  std::string_view unread_;
  bool source_ended_ = false;
  char line_end_ = '\n';
  std::uint64_t line_number_ = 0;
};

/// What separates the fields of a line.
inline bool is_field_separator(char byte) {
  return static_cast<unsigned char>(byte) <= ' ' &&
         (byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n');
}

/// The start of `text` in quotes, for a message.
std::string excerpt(std::string_view text);

}  // namespace sternway::search
