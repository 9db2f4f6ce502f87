// A libFuzzer target for the readers of language models. An input is a file, which must either be refused
// with a ValueError or give scores and transcripts.
//
// The samples in models/ are cats.arpa and what KenLM's build_binary makes of it, with the arguments
// `probing`, `trie`, `-q 4 -b 3 trie`, `-a 8 trie` and `-q 4 -a 8 trie`.
#include <cmath>
#include <cstdlib>
#include <vector>

#include "search/lm/readers.h"
#include "search/words/word_search.h"

namespace sternway::search {
namespace {

/// On the heap, where AddressSanitizer sees a read past the end.
class HeapImage final : public FileImage {
 public:
  explicit HeapImage(std::string_view bytes) : bytes_(bytes.begin(), bytes.end()) {}
  std::string_view bytes() const override { return {bytes_.data(), bytes_.size()}; }

 private:
  std::vector<char> bytes_;
};

std::shared_ptr<const NgramTable> read_model(std::string_view file) {
  if (file.starts_with(kKenlmSignature)) return read_kenlm("input", std::make_unique<HeapImage>(file));
  return read_arpa("input", [&](char* buffer, std::size_t size) {
    const std::size_t count = file.copy(buffer, size);
    file.remove_prefix(count);
    return count;
  });
}

/// Scores sentences that reach each n-gram of the samples.
void score_sentences(const NgramTable& model) {
  std::vector<ContextWord> context(model.context_size());
  std::vector<ContextWord> next(context.size());
  std::string_view text = "<s> a cat </s> <s> a cat act cab </s> <s> a cab </s> <s> cat dog a a";
  for (std::string_view word; !(word = take_word(text)).empty(); context.swap(next)) {
    const NgramMatch match = model.score(context, model.find_word(word), next);
    if (std::isnan(match.log10_probability) || match.length < 1 || match.length > model.order()) std::abort();
  }
}

void search_with(const std::shared_ptr<const NgramTable>& model) {
  const std::vector<std::string> labels{"", " ", "a", "c", "t"};
  std::vector<std::string_view> words;
  for_each_word(model->spellings(), [&](WordId /*id*/, std::string_view word) { words.push_back(word); });
  const Spelling spelling(labels, {}, words);
  const auto language = std::make_shared<Language>(Language{
      .model = model, .spelling = spelling, .lexicon = {spelling, model.get(), {}}, .segmenter = {}});

  std::vector<float> scores(labels.size());
  const FrameLayout layout{.batch = 1, .frames = 1, .classes = std::ssize(labels), .class_stride = 1};
  FrameReader reader({.buffer = scores.data()}, layout, 1);
  reader.start_block(0, 0, 1);
  reader.read_more();
  WordSearch search(language, nullptr, {.beam_width = 4});
  for (int frame = 0; frame < 5; ++frame) search.advance(reader, 0);
  if (!std::isfinite(search.results().at(0).score)) std::abort();
}

}  // namespace
}  // namespace sternway::search

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    const auto model = sternway::search::read_model({reinterpret_cast<const char*>(data), size});
    sternway::search::score_sentences(*model);
    sternway::search::search_with(model);
  } catch (const sternway::ValueError&) {
    // A refusal.
  }
  return 0;
}
