// KenLM's trie format. The trie is reversed: an n-gram's children put one more word in front of it. After the
// header come:
//
//   words      how many there are beside <unk>, and their hashes in rising order, indexed from 1
//   codebooks  if quantised: a version and the two code widths in 8 bytes, and then for each order from 2
//              the floats that its probability codes and its back-off codes stand for
//   unigrams   (probability, back-off, first child in 64 bits) by index, with room for two more
//   levels     for each order from 2, packed records of bit fields, with room for one more
//
// A record is (word, probability, back-off, first child), or (word, back-off code, probability code, first
// child) if quantised. The highest order has only the word and the probability. Siblings are sorted by word,
// and end where the next record's children start.
//
// With compressed pointers, a record keeps only the low bits of its first child. A table before the records
// gives, for each value of the high bits, the first record that has at least that value.
#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "search/lm/kenlm_table.h"

namespace sternway::search {
namespace {

using std::uint64_t;

/// How many of [0, count) pass a test that all up to some index pass, and none after it.
template <class Test>
uint64_t count_passing(uint64_t count, const Test& passes) {
  uint64_t passing = 0;
  while (count > 0) {
    const uint64_t half = count / 2;
    const bool in_upper_half = passes(passing + half);
    passing += in_upper_half ? half + 1 : 0;
    count = in_upper_half ? count - half - 1 : half;
  }
  return passing;
}

int bits_for(uint64_t largest) { return static_cast<int>(std::bit_width(largest)); }

/// The high bits that compression takes out of each pointer: the fewest that save the most, at 64 bits for
/// each entry of the table.
int high_pointer_bits(uint64_t records, uint64_t children, int most) {
  const int bits = bits_for(children);
  const auto cost = [&](int high) {
    return static_cast<std::int64_t>(64 * (children >> (bits - high)) - records * high);
  };
  int best = 0;
  for (int high = 1; high <= std::min(bits, most); ++high) {
    if (cost(high) < cost(best)) best = high;
  }
  return best;
}

/// A part of each record: at most 57 bits.
struct Field {
  int offset = 0;
  int bits = 0;
  /// The floats that its values stand for, if it is quantised.
  const char* codebook = nullptr;
};

/// The n-grams of one order.
struct Level {
  const char* records = nullptr;
  uint64_t count = 0;
  int record_bits = 0;
  Field word{};
  Field probability{};
  Field backoff{};
  Field first_child{};
  /// The table of compressed pointers, if any.
  const char* high_starts = nullptr;
  uint64_t high_values = 0;

  /// Appends a field to the records.
  void place(Field& field) {
    field.offset = record_bits;
    record_bits += field.bits;
  }

  /// Reads 8 bytes, for which the level is padded.
  uint64_t read(uint64_t record, const Field& field) const {
    const uint64_t bit = record * record_bits + field.offset;
    return load_unaligned<uint64_t>(records + bit / 8) >> bit % 8 & ((uint64_t{1} << field.bits) - 1);
  }

  /// A probability that is not quantised has 31 bits, and is negative.
  float read_weight(uint64_t record, const Field& field) const {
    const uint64_t value = read(record, field);
    if (field.codebook != nullptr) return load_unaligned<float>(field.codebook + value * sizeof(float));
    const auto weight = std::bit_cast<float>(static_cast<std::uint32_t>(value));
    return field.bits == 31 ? -weight : weight;
  }

  uint64_t read_first_child(uint64_t record) const {
    const uint64_t low = read(record, first_child);
    if (high_starts == nullptr) return low;
    const uint64_t high = count_passing(high_values - 1, [&](uint64_t i) {
      return load_unaligned<uint64_t>(high_starts + 8 * (i + 1)) <= record;
    });
    return high << first_child.bits | low;
  }

  std::optional<uint64_t> find(uint64_t begin, uint64_t end, WordId wanted) const {
    const uint64_t record =
        begin + count_passing(end - begin, [&](uint64_t i) { return read(begin + i, word) < wanted; });
    return record < end && read(record, word) == wanted ? std::optional(record) : std::nullopt;
  }
};

class TrieTable final : public KenlmTable {
 public:
  TrieTable(const std::string& name, const KenlmHeader& header, std::unique_ptr<FileImage> image)
      : KenlmTable(name, header, std::move(image)), levels_(order() - 1) {
    using enum KenlmHeader::Type;
    const uint64_t words = header.counts[0];
    hash_count_ = load_unaligned<uint64_t>(take(8));
    if (hash_count_ >= words) fail_damaged("its index of words does not fit its header");
    word_hashes_ = take(8 * words);

    for (std::size_t n = 2; n <= order(); ++n) {
      levels_[n - 2] = {.count = header.counts[n - 1],
                        .word = {.bits = bits_for(words)},
                        .probability = {.bits = 31},
                        .backoff = {.bits = n < order() ? 32 : 0}};
    }
    if (header.type == quantised_trie || header.type == quantised_compressed_trie) take_codebooks();
    unigrams_ = take((words + 2) * sizeof(Unigram));
    for (std::size_t i = 0; i < levels_.size(); ++i) {
      if (i + 1 < levels_.size()) {
        levels_[i].first_child.bits = bits_for(levels_[i + 1].count);
        if (header.type >= compressed_trie) take_high_pointers(levels_[i], levels_[i + 1].count);
      }
      take_records(levels_[i]);
    }
    for (WordId id = 0; id <= hash_count_; ++id) {
      check_children(levels_[0], unigram(id).first_child, unigram(id + 1).first_child);
    }
    take_spellings(header, hash_count_ + 1);
  }

  WordId find_word(std::string_view word) const override {
    const uint64_t hash = hash_word(word);
    const auto hash_at = [&](uint64_t i) { return load_unaligned<uint64_t>(word_hashes_ + 8 * i); };
    const uint64_t below = count_passing(hash_count_, [&](uint64_t i) { return hash_at(i) < hash; });
    return below < hash_count_ && hash_at(below) == hash ? static_cast<WordId>(below + 1) : kUnknownWord;
  }

 private:
  struct Unigram {
    float probability;
    float backoff;
    uint64_t first_child;
  };

  void take_codebooks() {
    const char* const settings = take(8);
    const auto [version, probability_bits, backoff_bits] =
        load_unaligned<std::array<std::uint8_t, 3>>(settings);
    if (version != 2 || std::min(probability_bits, backoff_bits) < 1 ||
        std::max(probability_bits, backoff_bits) > 25) {
      fail_damaged("its quantisation has version ", +version, " and codes of ", +probability_bits, " and ",
                   +backoff_bits, " bits");
    }
    const auto quantised = [this](int bits) {
      return Field{.bits = bits, .codebook = take(sizeof(float) << bits)};
    };
    for (Level& level : levels_) {
      level.probability = quantised(probability_bits);
      if (&level != &levels_.back()) level.backoff = quantised(backoff_bits);
    }
  }

  /// The part starts with a version and the most bits to take out. The table starts 8 to 15 bytes later, at a
  /// multiple of 8, and the part has room for the latest start.
  void take_high_pointers(Level& level, uint64_t children) {
    const uint64_t padding = -position() % 8;
    const char* const start = take(15);
    if (start[0] != 0) fail_damaged("its compressed pointers have an unknown version");
    level.first_child.bits -=
        high_pointer_bits(level.count + 1, children, static_cast<std::uint8_t>(start[1]));
    level.high_values = (children >> level.first_child.bits) + 1;
    take(8 * level.high_values);
    level.high_starts = start + padding + 8;
  }

  void take_records(Level& level) {
    const bool backoff_is_first = level.backoff.codebook != nullptr;
    level.place(level.word);
    level.place(backoff_is_first ? level.backoff : level.probability);
    level.place(backoff_is_first ? level.probability : level.backoff);
    level.place(level.first_child);
    level.records = take(((level.count + 1) * level.record_bits + 7) / 8 + 8);
  }

  Unigram unigram(WordId word) const { return load_unaligned<Unigram>(unigrams_ + word * sizeof(Unigram)); }

  void check_children(const Level& level, uint64_t begin, uint64_t end) const {
    if (begin > end || end > level.count) fail_damaged("its trie points outside itself");
  }

  NgramMatch find_longest(std::span<const ContextWord> history, WordId word,
                          std::span<ContextWord> next) const override {
    const Unigram root = unigram(word);
    NgramMatch match{root.probability, 1};
    if (!next.empty()) next[0].backoff = root.backoff;
    uint64_t begin = root.first_child;
    uint64_t end = unigram(word + 1).first_child;
    for (std::size_t i = 0; i < history.size(); ++i) {
      const Level& level = levels_[i];
      check_children(level, begin, end);
      const std::optional<uint64_t> record = level.find(begin, end, history[i].word);
      if (!record) break;
      match = {level.read_weight(*record, level.probability), i + 2};
      if (match.length == order()) break;
      next[i + 1].backoff = level.read_weight(*record, level.backoff);
      begin = level.read_first_child(*record);
      end = level.read_first_child(*record + 1);
    }
    return match;
  }

  const char* word_hashes_ = nullptr;
  uint64_t hash_count_ = 0;
  const char* unigrams_ = nullptr;
  /// By order, from 2.
  std::vector<Level> levels_;
};

}  // namespace

std::unique_ptr<NgramTable> map_trie(const std::string& name, const KenlmHeader& header,
                                     std::unique_ptr<FileImage> image) {
  return std::make_unique<TrieTable>(name, header, std::move(image));
}

}  // namespace sternway::search
