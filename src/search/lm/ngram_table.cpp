#include "search/lm/ngram_table.h"

#include <cmath>

namespace sternway::search {

NgramMatch NgramTable::score(std::span<const ContextWord> context, WordId word,
                             std::span<ContextWord> next) const {
  for (std::size_t i = 0; i < next.size(); ++i) next[i] = {.word = i == 0 ? word : context[i - 1].word};
  while (!context.empty() && context.back().word == kNoWord) context = context.first(context.size() - 1);

  NgramMatch match = find_longest(context, word, next);
  for (const ContextWord& unmatched : context.subspan(match.length - 1)) {
    match.log10_probability += unmatched.backoff;
  }
  if (!(match.log10_probability < HUGE_VALF)) {
    fail_model(name_, " is damaged: it gives a word the log10 probability ", match.log10_probability);
  }
  return match;
}

float NgramTable::unigram_score(WordId word) const { return score({}, word, {}).log10_probability; }

}  // namespace sternway::search
