// KenLM's probing format. After the header come:
//
//   words      a version and the number of words, 32 bits each, and a table of (word hash, index)
//   unigrams   (probability, back-off) by index, with room for one more
//   middle     for each order below the highest, a table of (n-gram hash, probability, back-off)
//   highest    a table of (n-gram hash, probability)
//
// Tables are probed linearly from hash % slots, and an empty slot has the hash 0. The sign of a probability
// is a flag. The variant with rest costs has a third float after each back-off weight.
#include <algorithm>
#include <cmath>

#include "search/lm/kenlm_table.h"

namespace sternway::search {
namespace {

class ProbingTable final : public KenlmTable {
 public:
  ProbingTable(const std::string& name, const KenlmHeader& header, std::unique_ptr<FileImage> image)
      : KenlmTable(name, header, std::move(image)),
        weights_bytes_(header.type == KenlmHeader::Type::probing ? 8 : 12) {
    const char* const words_header = take(8);
    word_count_ = load_unaligned<WordId>(words_header + 4);
    if (load_unaligned<std::uint32_t>(words_header) != 0 || word_count_ == 0 ||
        word_count_ > header.counts[0] + 1) {
      fail_damaged("its index of words does not fit its header");
    }
    words_ = take_slots(header, 1, sizeof(WordId));
    unigrams_ = take((header.counts[0] + 1) * weights_bytes_);
    for (std::size_t n = 2; n <= order(); ++n) {
      ngrams_.push_back(take_slots(header, n, n < order() ? weights_bytes_ : sizeof(float)));
    }
    take_spellings(header, word_count_);
  }

  WordId find_word(std::string_view word) const override {
    const char* const value = find(words_, hash_word(word));
    const WordId id = value != nullptr ? load_unaligned<WordId>(value) : kUnknownWord;
    if (id >= word_count_) fail_damaged("a word has the index ", id, ", but there are ", word_count_);
    return id;
  }

 private:
  struct Slots {
    const char* start;
    std::uint64_t count;
    std::uint64_t stride;
  };

  Slots take_slots(const KenlmHeader& header, std::size_t n, std::uint64_t value_bytes) {
    const std::uint64_t entries = header.counts[n - 1];
    // In float32, whose rounding decides the size.
    const float scaled = header.probing_multiplier * static_cast<float>(entries);
    if (!(header.probing_multiplier >= 1 && scaled < 0x1p56F)) {
      fail_damaged("its tables have ", header.probing_multiplier, " slots for each entry");
    }
    const std::uint64_t count = std::max(entries + 1, static_cast<std::uint64_t>(scaled));
    const std::uint64_t stride = sizeof(std::uint64_t) + value_bytes;
    return {.start = take(count * stride), .count = count, .stride = stride};
  }

  /// The value that follows `hash`, or null.
  const char* find(const Slots& slots, std::uint64_t hash) const {
    std::uint64_t index = hash % slots.count;
    for (std::uint64_t probes = 0; probes < slots.count; ++probes) {
      const char* const slot = slots.start + index * slots.stride;
      const auto found = load_unaligned<std::uint64_t>(slot);
      if (found == 0) return nullptr;
      if (found == hash) return slot + sizeof hash;
      if (++index == slots.count) index = 0;
    }
    fail_damaged("a hash table has no empty slot");
  }

  /// Stops at the first n-gram that is missing, since KenLM fills the gaps that pruning leaves.
  NgramMatch find_longest(std::span<const ContextWord> history, WordId word,
                          std::span<ContextWord> next) const override {
    const char* weights = unigrams_ + word * weights_bytes_;
    std::uint64_t hash = word;
    for (std::size_t length = 1;; ++length) {
      if (length <= next.size()) next[length - 1].backoff = load_unaligned<float>(weights + sizeof(float));
      const NgramMatch match{-std::abs(load_unaligned<float>(weights)), length};
      if (length > history.size()) return match;
      hash = prepend_word(hash, history[length - 1].word);
      weights = find(ngrams_[length - 1], hash);
      if (weights == nullptr) return match;
    }
  }

  std::uint64_t weights_bytes_;
  WordId word_count_ = 0;
  Slots words_{};
  const char* unigrams_ = nullptr;
  /// By order, from 2.
  std::vector<Slots> ngrams_;
};

}  // namespace

std::unique_ptr<NgramTable> map_probing(const std::string& name, const KenlmHeader& header,
                                        std::unique_ptr<FileImage> image) {
  return std::make_unique<ProbingTable>(name, header, std::move(image));
}

}  // namespace sternway::search
