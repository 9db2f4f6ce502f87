#include "transcript.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace digits {

std::string spelled_out(const Words& words) {
  constexpr std::array kNames{"zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"};
  std::string text;
  for (const int word : words) text.append(text.empty() ? "" : " ").append(kNames.at(word));
  return text;
}

std::size_t edit_distance(const Words& said, const Words& heard) {
  // distance[j] is that between the words said so far and the first j heard.
  std::vector<std::size_t> distance(heard.size() + 1);
  std::iota(distance.begin(), distance.end(), 0);
  for (const int word : said) {
    std::size_t diagonal = distance[0]++;
    for (std::size_t j = 1; j <= heard.size(); ++j) {
      const std::size_t best =
          std::min({diagonal + (word != heard[j - 1]), distance[j] + 1, distance[j - 1] + 1});
      diagonal = std::exchange(distance[j], best);
    }
  }
  return distance.back();
}

WordErrors count_word_errors(std::span<const Transcript> transcripts) {
  WordErrors total;
  for (const auto& [said, heard] : transcripts) {
    total.errors += edit_distance(said, heard);
    total.words += said.size();
  }
  return total;
}

}  // namespace digits
