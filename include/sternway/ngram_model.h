#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sternway {

namespace search {
class NgramTable;
}

struct SentenceMarkers {
  /// The first word follows `<s>`.
  bool bos = true;
  /// `</s>` is scored after the last word.
  bool eos = true;
};

struct WordScore {
  float log10_probability = 0;
  /// The words in the longest n-gram that the model lists, of those that end in this word.
  std::int64_t ngram_length = 0;
  bool is_unknown = false;
};

/// A back-off n-gram language model of any order. It never changes, so threads and copies share it.
///
/// A file that is missing, truncated, damaged or of another format throws ValueError.
class NgramModel {
 public:
  /// Fills `buffer` with up to `size` further bytes and returns how many, which is 0 only at the end.
  using Source = std::function<std::size_t(char* buffer, std::size_t size)>;

  /// Reads an ARPA file, or maps a binary file of KenLM. A mapped file must not be written to while the model
  /// lives; it may be deleted, or replaced by a rename.
  explicit NgramModel(const std::string& path);
  /// Reads ARPA text from elsewhere, such as a decompressor. Errors call it `name`.
  NgramModel(const std::string& name, const Source& arpa);

  std::int64_t order() const;
  /// False for `<unk>`.
  bool contains(std::string_view word) const;
  /// All words, `<unk>` first. Empty for a binary file that was built without them.
  std::vector<std::string> words() const;

  /// The log10 probability of words that ASCII white space separates, summed in float32 as KenLM does.
  /// A word that the model lacks is `<unk>`, which scores -100 if the model lacks that too.
  float score(std::string_view sentence, SentenceMarkers markers = {}) const;
  /// The terms of that sum.
  std::vector<WordScore> word_scores(std::string_view sentence, SentenceMarkers markers = {}) const;

 private:
  friend class CtcDecoder;

  std::shared_ptr<const search::NgramTable> table_;
};

}  // namespace sternway
