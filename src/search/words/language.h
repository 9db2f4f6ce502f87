#pragma once

#include <memory>
#include <optional>

#include "search/lm/ngram_table.h"
#include "search/words/lexicon.h"
#include "search/words/segmenter.h"
#include "search/words/spelling.h"

namespace sternway::search {

/// The bound on the size of every weight, so that no sum of them overflows.
inline constexpr double kLargestWeight = 1e9;

/// What a decoder knows about text. All its searches share it.
struct Language {
  /// May be null.
  std::shared_ptr<const NgramTable> model;
  Spelling spelling;
  Lexicon lexicon;
  /// For allowed words, if the unit is the character.
  std::optional<Segmenter> segmenter;
};

}  // namespace sternway::search
