// The words that are said and heard, and the count of the wrong ones.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace digits {

/// The network's classes are the ten digits and then CTC's blank.
inline constexpr int kWordCount = 10;
inline constexpr int kBlank = kWordCount;
inline constexpr int kClassCount = kWordCount + 1;

using Words = std::vector<std::int32_t>;

/// "four two"
std::string spelled_out(const Words& words);

/// The fewest substitutions, deletions and insertions that turn `said` into `heard`.
std::size_t edit_distance(const Words& said, const Words& heard);

struct Transcript {
  Words said;
  Words heard;
};

struct WordErrors {
  std::size_t errors = 0;
  std::size_t words = 0;

  /// Insertions can take it past 100.
  double percent() const { return 100.0 * errors / words; }
};

WordErrors count_word_errors(std::span<const Transcript> transcripts);

}  // namespace digits
