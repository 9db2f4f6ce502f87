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

Words greedy_decode(std::span<const float> scores) {
  Words words;
  int previous = kBlank;
  for (std::size_t start = 0; start < scores.size(); start += kClassCount) {
    const auto frame = scores.subspan(start, kClassCount);
    const int best = std::max_element(frame.begin(), frame.end()) - frame.begin();
    if (best != previous && best != kBlank) words.push_back(best);
    previous = best;
  }
  return words;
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
