#include "search/lm/kenlm_table.h"

#include <algorithm>

#include "base/interrupt.h"

namespace sternway::search {
namespace {

constexpr std::string_view kFirstLine = "mmap lm http://kheafield.com/code format version 5\n";
constexpr std::string_view kUnfinished = "mmap lm http://kheafield.com/code incomplete";

/// The start of the header. A 64-bit count for each order follows, and padding to a multiple of 8 bytes.
struct FixedHeader {
  char first_line[56];
  /// These tell the writer's byte order and padding. They are 0, 1, -0.5; 1, 2^32 - 1, 0; and 1, in halves.
  float test_floats[3];
  std::uint32_t test_integers[5];
  std::uint8_t order;
  float probing_multiplier;
  std::uint32_t type;
  std::uint8_t has_spellings;
  /// 0 for probing tables and 1 for tries.
  std::uint32_t type_version;
};
static_assert(sizeof(FixedHeader) == 108);

[[noreturn]] void fail_truncated(const std::string& name, std::size_t size) {
  fail_model(name, " is truncated or damaged: its header calls for more than its ", size, " bytes");
}

bool is_trie(KenlmHeader::Type type) { return type >= KenlmHeader::Type::trie; }

FixedHeader read_fixed_header(const std::string& name, std::string_view file) {
  if (file.starts_with(kUnfinished)) fail_model(name, " is incomplete: build_binary did not finish it");
  if (file.size() < sizeof(FixedHeader)) fail_truncated(name, file.size());
  if (!file.starts_with(kFirstLine)) {
    fail_model(name, " is damaged, or is not in version 5 of KenLM's format; build it again from ARPA");
  }
  const auto fixed = load_unaligned<FixedHeader>(file.data());
  constexpr float kTestFloats[] = {0, 1, -0.5F};
  constexpr std::uint32_t kTestIntegers[] = {1, UINT32_MAX, 0, 1, 0};
  if (!std::ranges::equal(fixed.test_floats, kTestFloats) ||
      !std::ranges::equal(fixed.test_integers, kTestIntegers)) {
    fail_model(name, " is damaged, or was built on a big-endian or an old 32-bit machine");
  }
  return fixed;
}

KenlmHeader read_header(const std::string& name, std::string_view file) {
  const FixedHeader fixed = read_fixed_header(name, file);
  const std::size_t order = fixed.order;
  const auto type = static_cast<KenlmHeader::Type>(fixed.type);
  if (fixed.type > static_cast<std::uint32_t>(KenlmHeader::Type::quantised_compressed_trie) ||
      fixed.type_version != (is_trie(type) ? 1 : 0)) {
    fail_model(name, " is damaged, or of an unknown kind: type ", fixed.type, ", version ",
               fixed.type_version);
  }
  if (order < 2) fail_model(name, " is damaged: its order is ", order);
  KenlmHeader header{.type = type,
                     .probing_multiplier = fixed.probing_multiplier,
                     .has_spellings = fixed.has_spellings != 0,
                     .counts = {},
                     .bytes = (sizeof fixed + 8 * order + 7) / 8 * 8};
  if (file.size() < header.bytes) fail_truncated(name, file.size());
  for (std::size_t i = 0; i < order; ++i) {
    header.counts.push_back(load_unaligned<std::uint64_t>(&file[sizeof fixed + 8 * i]));
    if (header.counts[i] / 8 > file.size()) fail_truncated(name, file.size());
  }
  if (header.counts[0] == 0 || header.counts[0] >= kNoWord - 1) {
    fail_model(name, " is damaged: it counts ", header.counts[0], " words");
  }
  return header;
}

}  // namespace

KenlmTable::KenlmTable(const std::string& name, const KenlmHeader& header, std::unique_ptr<FileImage> image)
    : NgramTable(name, header.counts.size()),
      image_(std::move(image)),
      unclaimed_(image_->bytes().substr(header.bytes)) {}

const char* KenlmTable::take(std::uint64_t bytes) {
  if (bytes > unclaimed_.size()) fail_truncated(name(), image_->bytes().size());
  const char* const start = unclaimed_.data();
  unclaimed_.remove_prefix(bytes);
  return start;
}

void KenlmTable::take_spellings(const KenlmHeader& header, std::uint64_t words) {
  InterruptMeter meter;
  for (WordId id = 0; id < words; ++id) {
    unigram_score(id);
    meter.add(10);
  }
  if (!header.has_spellings) return;
  // Other data may follow the words, as in the scorer packages of Coqui STT.
  std::size_t size = 0;
  for (WordId id = 0; id < words; ++id) {
    const std::size_t end = unclaimed_.find('\0', size);
    if (end == std::string_view::npos) fail_truncated(name(), image_->bytes().size());
    const std::string_view word = unclaimed_.substr(size, end - size);
    // A word that the ARPA file listed twice has two indices, and only one of them is found.
    if (id == kUnknownWord ? word != "<unk>" : find_word(word) == kUnknownWord) {
      fail_damaged("word ", id, " is not in its index");
    }
    size = end + 1;
    meter.add(100);
  }
  spellings_ = {take(size), size};
}

std::unique_ptr<NgramTable> read_kenlm(const std::string& name, std::unique_ptr<FileImage> image) {
  const KenlmHeader header = read_header(name, image->bytes());
  return (is_trie(header.type) ? map_trie : map_probing)(name, header, std::move(image));
}

}  // namespace sternway::search
