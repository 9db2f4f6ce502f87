#pragma once

// What KenLM's binary formats share. A file is a header, an index of the words' hashes, the n-grams, and then
// the words themselves, unless `build_binary -v` left them out. It stores no offsets: each part's size
// follows from the header's counts.
//
// Loading checks those sizes and everything about single words. The n-grams may fill gigabytes, so they are
// checked as they are looked up.
#include <memory>
#include <string>
#include <vector>

#include "search/lm/hashes.h"
#include "search/lm/ngram_table.h"
#include "search/lm/readers.h"

namespace sternway::search {

struct KenlmHeader {
  enum class Type : std::uint8_t {
    probing,
    probing_with_rest_costs,
    trie,
    quantised_trie,
    compressed_trie,
    quantised_compressed_trie,
  };

  Type type;
  /// Slots of a probing table for each of its entries.
  float probing_multiplier;
  bool has_spellings;
  /// By order. None exceeds the file's bits, so sizes computed from them cannot overflow.
  std::vector<std::uint64_t> counts;
  std::uint64_t bytes;
};

class KenlmTable : public NgramTable {
 public:
  std::string_view spellings() const final { return spellings_; }
  void check_readable() const final { image_->check_readable(); }

 protected:
  KenlmTable(const std::string& name, const KenlmHeader& header, std::unique_ptr<FileImage> image);

  /// Claims the file's next part and returns its start. Throws if the file is too short.
  const char* take(std::uint64_t bytes);
  /// The offset of the next part.
  std::uint64_t position() const { return image_->bytes().size() - unclaimed_.size(); }
  /// Claims the spellings of the `words` words, and checks them against the index and the unigrams.
  void take_spellings(const KenlmHeader& header, std::uint64_t words);

  template <class... Parts>
  [[noreturn]] void fail_damaged(const Parts&... parts) const {
    fail_model(name(), " is damaged: ", parts...);
  }

 private:
  std::unique_ptr<FileImage> image_;
  std::string_view unclaimed_;
  std::string_view spellings_;
};

std::unique_ptr<NgramTable> map_probing(const std::string& name, const KenlmHeader& header,
                                        std::unique_ptr<FileImage> image);
std::unique_ptr<NgramTable> map_trie(const std::string& name, const KenlmHeader& header,
                                     std::unique_ptr<FileImage> image);

}  // namespace sternway::search
