#include "search/lm/line_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/interrupt.h"

namespace sternway::search {
namespace {

using namespace std::string_view_literals;

/// Also the length of the longest line.
constexpr std::size_t kBlockBytes = 1 << 18;

struct OtherFormat {
  std::string_view start;
  std::string_view advice;
};

constexpr std::array<OtherFormat, 14> kOtherFormats{{
    {"\x1f\x8b", "is compressed with gzip; decompress it"},
    {"BZh", "is compressed with bzip2; decompress it"},
    {"\3757zXZ", "is compressed with xz; decompress it"},
    {"\x28\xb5\x2f\xfd", "is compressed with zstd; decompress it"},
    {"PK\3\4", "is a ZIP archive; extract the model from it"},
    {"\xff\xfe", "is UTF-16 text; save it as UTF-8"},
    {"\xfe\xff", "is UTF-16 text; save it as UTF-8"},
    {"mmap lm ", "holds a binary file of KenLM, which must be mapped; store it as a file of its own"},
    {"iARPA", "is in IRSTLM's iARPA format; convert it with `compile-lm --text=yes`"},
    {"qARPA", "is in IRSTLM's quantised format, which is not ARPA"},
    {"blmt", "is in IRSTLM's binary format; convert it with `compile-lm --text=yes`"},
    {"Qblmt", "is in IRSTLM's quantised format, which is not ARPA"},
    {"Trie Language Model", "is in CMU Sphinx's binary format; convert it with `sphinx_lm_convert`"},
    {"version https://git-lfs", "is a Git LFS pointer; fetch the model with `git lfs pull`"},
}};

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_field_separator(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_field_separator(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace

LineReader::LineReader(std::string_view name, const NgramModel::Source& source)
    : name_(name), source_(source), buffer_(kBlockBytes + 1) {
  refill();
  if (unread_.starts_with("\xef\xbb\xbf")) unread_.remove_prefix(3);
  refuse_other_formats();
  // Lines that end in a lone CR.
  if (unread_.substr(0, unread_.size() - 1).find('\n') == std::string_view::npos &&
      unread_.find('\r') != std::string_view::npos) {
    line_end_ = '\r';
    if (source_ended_) std::ranges::replace(buffer_, '\n', '\r');
  }
}

void LineReader::refuse_other_formats() const {
  const std::string_view start = trimmed(unread_);
  if (start.empty() && source_ended_) fail_model(name_, " is empty");
  for (const OtherFormat& format : kOtherFormats) {
    if (start.starts_with(format.start)) fail_model(name_, " ", format.advice);
  }
  if (start.substr(0, start.find("\\data\\")).find('\0') != std::string_view::npos) {
    fail_model(name_, " is neither ARPA text nor a binary file of KenLM; it starts with ", excerpt(start));
  }
}

void LineReader::refill() {
  check_interrupt();
  std::size_t size = unread_.size();
  if (size > 0) std::memmove(buffer_.data(), unread_.data(), size);
  while (size < kBlockBytes && !source_ended_) {
    const std::size_t count = source_(&buffer_[size], kBlockBytes - size);
    source_ended_ = count == 0;
    size += count;
  }
  if (source_ended_ && size > 0 && buffer_[size - 1] != line_end_) buffer_[size++] = line_end_;
  unread_ = {buffer_.data(), size};
}

std::string_view LineReader::next() {
  while (true) {
    const std::size_t end = unread_.find(line_end_);
    if (end == std::string_view::npos) {
      if (source_ended_) return {};
      if (unread_.size() == kBlockBytes) {
        fail_at(line_number_ + 1, "the line has over ", kBlockBytes, " bytes, so this is not ARPA text");
      }
      refill();
      continue;
    }
    const std::string_view line = trimmed(unread_.substr(0, end));
    unread_.remove_prefix(end + 1);
    ++line_number_;
    if (!line.empty() && line.front() != '#') return line;
  }
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kLongest = 60;
  std::string quoted = "'";
  for (const char byte : text.substr(0, kLongest)) {
    quoted += byte == '\t' ? ' ' : static_cast<unsigned char>(byte) < ' ' ? '?' : byte;
  }
  return quoted += text.size() > kLongest ? "...'"sv : "'"sv;
}

}  // namespace sternway::search
