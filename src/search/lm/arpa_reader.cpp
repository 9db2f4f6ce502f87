// Parses ARPA text, which has a header of counts and then a section for each order:
//
//   \data\            \1-grams:               \2-grams:            \end\ (last)
//   ngram 1=5         -1.2  the  -0.4         -0.3  the cat
//   ngram 2=3         ...                     ...
//
// An entry is a log10 probability, n words and an optional back-off weight.
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "search/lm/arpa_table.h"
#include "search/lm/line_reader.h"
#include "search/lm/readers.h"

namespace sternway::search {
namespace {

/// Toolkits put a few dozen lines before `\data\`. Another kind of text is refused without reading all of it.
constexpr std::uint64_t kLongestPreamble = 10'000;

/// Removes the first field from a line of `LineReader`, and returns it. It is empty if none is left.
std::string_view take_field(std::string_view& line) {
  const char* const end = line.data() + line.size();
  const char* cursor = line.data();
  while (!is_field_separator(*cursor)) ++cursor;
  const std::string_view field(line.data(), cursor - line.data());
  while (cursor < end && is_field_separator(*cursor)) ++cursor;
  line = {cursor, static_cast<std::size_t>(end - cursor)};
  return field;
}

template <class Number>
std::optional<Number> to_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// A float or -inf. Digits beyond the range of floats become 0 or an infinity.
std::optional<float> to_weight(std::string_view text) {
  std::optional<float> weight = to_number<float>(text);
  if (!weight) {
    if (const std::optional<double> wide = to_number<double>(text)) {
      weight = std::abs(*wide) < 1 ? 0 : *wide < 0 ? -HUGE_VALF : HUGE_VALF;
    }
  }
  return weight && *weight < HUGE_VALF ? weight : std::nullopt;
}

bool is_unknown_word(std::string_view word) { return word == "<unk>" || word == "<UNK>"; }

class ArpaReader {
 public:
  ArpaReader(const std::string& name, const NgramModel::Source& source) : name_(name), lines_(name, source) {}

  std::unique_ptr<NgramTable> read() {
    skip_preamble();
    read_counts();
    for (order_ = 1; order_ <= counts_.size(); ++order_) read_section();
    expect("\\end\\");
    if (!line_.empty()) lines_.fail(excerpt(line_), " follows \\end\\, where the file should end");
    return std::make_unique<ArpaTable>(name_, counts_.size(), std::move(entries_));
  }

 private:
  /// An n-gram that waits for its slot to reach the cache.
  struct Pending {
    std::uint64_t hash;
    NgramWeights weights;
    std::uint64_t line;
    /// `<unk>` and `<UNK>` are one word, so an n-gram with that may come twice.
    bool may_repeat;
  };

  void advance() { line_ = lines_.next(); }

  void expect(std::string_view heading) {
    if (line_.empty()) lines_.fail("the file ends before ", heading, "; it is truncated");
    if (line_ != heading) lines_.fail("expected ", heading, ", but found ", excerpt(line_));
    advance();
  }

  void skip_preamble() {
    advance();
    const std::string first = excerpt(line_);
    const std::uint64_t first_number = lines_.line_number();
    for (; line_ != "\\data\\"; advance()) {
      if (line_.empty() || lines_.line_number() > kLongestPreamble) {
        lines_.fail_at(first_number, "no line \\data\\ follows ", first,
                       ", so this is neither ARPA text nor a binary file of KenLM");
      }
    }
    advance();
  }

  void read_counts() {
    for (; line_.starts_with("ngram") || counts_.empty(); advance()) {
      std::string packed(line_);
      std::erase_if(packed, is_field_separator);
      const std::string start = join("ngram", counts_.size() + 1, "=");
      const std::optional<std::uint64_t> count =
          packed.starts_with(start) ? to_number<std::uint64_t>(std::string_view(packed).substr(start.size()))
                                    : std::nullopt;
      if (!count) lines_.fail("expected 'ngram ", counts_.size() + 1, "=COUNT', but found ", excerpt(line_));
      if (counts_.empty() && (*count == 0 || *count >= kNoWord - 1)) {
        lines_.fail("the count of 1-grams is ", *count, ", but must be from 1 to ", kNoWord - 2);
      }
      counts_.push_back(*count);
    }
  }

  void read_section() {
    const std::uint64_t declared = counts_[order_ - 1];
    const std::string heading = join("\\", order_, "-grams:");
    if (declared > 0 || line_ == heading) expect(heading);
    if (order_ == 1) {
      entries_.word_ids = HashTable<WordId>(declared);
    } else if (order_ < counts_.size()) {
      entries_.middle.emplace_back(declared);
    } else {
      entries_.highest = HashTable<float>(declared);
    }
    words_.resize(order_);

    std::uint64_t count = 0;
    for (; !line_.empty() && line_.front() != '\\'; advance()) {
      if (++count > declared) {
        lines_.fail("the header counts ", declared, " ", order_, "-grams, but there are more");
      }
      const NgramWeights weights = parse_entry();
      order_ == 1 ? add_unigram(weights) : add_ngram(weights);
    }
    insert_pending();
    if (count < declared) {
      lines_.fail("the header counts ", declared, " ", order_, "-grams, but there are ", count,
                  line_.empty() ? "; the file is truncated" : "");
    }
  }

  /// Puts the line's words into `words_`. Words can be numbers, so only its place tells a back-off weight.
  NgramWeights parse_entry() {
    std::string_view rest = line_;
    const std::optional<float> probability = to_weight(take_field(rest));
    for (std::string_view& word : words_) word = take_field(rest);
    const std::optional<float> backoff = rest.empty() ? 0 : to_weight(rest);
    if (!probability || words_.back().empty() || !backoff) {
      lines_.fail("expected a log10 probability, ", order_, order_ == 1 ? " word" : " words",
                  " and an optional back-off weight, but found ", excerpt(line_));
    }
    // IRSTLM writes some a little above 0. One of 1 or more has lost its sign.
    if (*probability >= 1) lines_.fail("the log10 probability is ", *probability, ", but must be at most 0");
    return {.probability = std::min(*probability, 0.0F), .backoff = *backoff};
  }

  void add_unigram(const NgramWeights& weights) {
    const std::string_view word = words_[0];
    if (is_unknown_word(word)) {
      entries_.unigrams[kUnknownWord] = weights;
      return;
    }
    if (word.find('\0') != std::string_view::npos) lines_.fail("the word ", excerpt(word), " has a NUL byte");
    const auto fresh = static_cast<WordId>(entries_.unigrams.size());
    const WordId id = entries_.word_ids.insert(hash_word(word), fresh);
    if (id == fresh) {
      entries_.unigrams.push_back(weights);
      entries_.spellings.append(word).push_back('\0');
    } else if (entries_.unigrams[id] != weights) {
      fail_repeated(lines_.line_number());
    }
  }

  WordId id_of(std::string_view word) const {
    if (const WordId* const id = entries_.word_ids.find(hash_word(word))) return *id;
    if (!is_unknown_word(word)) lines_.fail("the word ", excerpt(word), " is not among the 1-grams");
    return kUnknownWord;
  }

  void add_ngram(const NgramWeights& weights) {
    std::uint64_t hash = id_of(words_.back());
    bool has_unknown = hash == kUnknownWord;
    for (std::size_t i = order_ - 1; i-- > 0;) {
      const WordId id = id_of(words_[i]);
      has_unknown |= id == kUnknownWord;
      hash = prepend_word(hash, id);
    }
    order_ < counts_.size() ? entries_.middle.back().prefetch(hash) : entries_.highest.prefetch(hash);
    pending_[pending_count_++] = {
        .hash = hash, .weights = weights, .line = lines_.line_number(), .may_repeat = has_unknown};
    if (pending_count_ == pending_.size()) insert_pending();
  }

  void insert_pending() {
    for (const auto& [hash, weights, line, may_repeat] : std::span(pending_).first(pending_count_)) {
      const bool agrees = order_ < counts_.size()
                              ? entries_.middle.back().insert(hash, weights) == weights
                              : entries_.highest.insert(hash, weights.probability) == weights.probability;
      if (!agrees && !may_repeat) fail_repeated(line);
    }
    pending_count_ = 0;
  }

  [[noreturn]] void fail_repeated(std::uint64_t line) const {
    lines_.fail_at(line, "this ", order_, "-gram was listed before, with other weights");
  }

  const std::string& name_;
  LineReader lines_;
  std::string_view line_;
  std::vector<std::uint64_t> counts_;
  /// That of the current section.
  std::size_t order_ = 0;
  std::vector<std::string_view> words_;
  std::array<Pending, 32> pending_{};
  std::size_t pending_count_ = 0;
  ArpaEntries entries_;
};

}  // namespace

std::unique_ptr<NgramTable> read_arpa(const std::string& name, const NgramModel::Source& source) {
  return ArpaReader(name, source).read();
}

}  // namespace sternway::search
