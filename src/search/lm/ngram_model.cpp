#include "sternway/ngram_model.h"

#include "base/host_memory.h"
#include "search/lm/model_file.h"
#include "search/lm/readers.h"
#include "search/lm/text.h"

namespace sternway {

NgramModel::NgramModel(const std::string& path) try {
  auto file = std::make_unique<search::ModelFile>(path);
  if (file->starts_with(search::kKenlmSignature)) {
    file->map();
    table_ = search::read_kenlm(path, std::move(file));
  } else {
    table_ =
        search::read_arpa(path, [&](char* buffer, std::size_t size) { return file->read(buffer, size); });
  }
} catch (...) {
  rethrow_naming_memory("NgramModel");
}

NgramModel::NgramModel(const std::string& name, const Source& arpa) try
    : table_(search::read_arpa(name, arpa)) {
} catch (...) {
  rethrow_naming_memory("NgramModel");
}

std::int64_t NgramModel::order() const { return static_cast<std::int64_t>(table_->order()); }

bool NgramModel::contains(std::string_view word) const {
  table_->check_readable();
  return table_->find_word(word) != search::kUnknownWord;
}

std::vector<std::string> NgramModel::words() const {
  table_->check_readable();
  std::vector<std::string> words;
  search::for_each_word(table_->spellings(),
                        [&](auto /*id*/, std::string_view word) { words.emplace_back(word); });
  return words;
}

std::vector<WordScore> NgramModel::word_scores(std::string_view sentence, SentenceMarkers markers) const {
  table_->check_readable();
  std::vector<search::ContextWord> context(table_->context_size());
  std::vector<search::ContextWord> next(context.size());
  const auto advance = [&](std::string_view word) {
    const search::WordId id = table_->find_word(word);
    const search::NgramMatch match = table_->score(context, id, next);
    context.swap(next);
    return WordScore{.log10_probability = match.log10_probability,
                     .ngram_length = static_cast<std::int64_t>(match.length),
                     .is_unknown = id == search::kUnknownWord};
  };
  std::vector<WordScore> scores;
  if (markers.bos) advance("<s>");
  for (std::string_view word; !(word = search::take_word(sentence)).empty();) scores.push_back(advance(word));
  if (markers.eos) scores.push_back(advance("</s>"));
  return scores;
}

float NgramModel::score(std::string_view sentence, SentenceMarkers markers) const {
  float total = 0;
  for (const WordScore& word : word_scores(sentence, markers)) total += word.log10_probability;
  return total;
}

}  // namespace sternway
