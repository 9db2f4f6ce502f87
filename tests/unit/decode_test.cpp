#include "sternway/decode.h"

#include <cmath>
#include <map>
#include <random>

#include "support.h"

namespace sternway::unit {
namespace {

using Beam = std::map<Indices, double>;

Tensor noise(const Dims& shape, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<double> values(shape.product());
  for (double& value : values) value = -static_cast<double>(random()) * 0x1p-30;
  return Tensor::from_values(values, shape);
}

/// The textbook search, in probabilities, with class 0 as the blank. It tries every extension.
Beam plain_search(const Tensor& scores, int64_t width) {
  using Weights = std::pair<double, double>;  // of paths that end in a blank, and in a label
  const auto total = [](const auto& entry) { return entry.second.first + entry.second.second; };
  const int classes = static_cast<int>(scores.shape()[2]);
  std::vector<std::pair<Indices, Weights>> beam{{{}, {1, 0}}};
  for (int64_t frame = 0; frame < scores.shape()[0]; ++frame) {
    const double* const row = scores.data<double>() + frame * classes;
    std::map<Indices, Weights> next;
    for (const auto& [prefix, weights] : beam) {
      const auto [blank, label] = weights;
      const int last = prefix.empty() ? 0 : static_cast<int>(prefix.back());
      next[prefix].first += (blank + label) * std::exp(row[0]);
      next[prefix].second += label * std::exp(row[last]);
      for (int c = 1; c < classes; ++c) {
        Indices longer = prefix;
        longer.push_back(c);
        next[longer].second += (c == last ? blank : blank + label) * std::exp(row[c]);
      }
    }
    beam.assign(next.begin(), next.end());
    std::erase_if(beam, [&](const auto& entry) { return total(entry) == 0; });
    std::sort(beam.begin(), beam.end(), [&](const auto& a, const auto& b) { return total(a) > total(b); });
    beam.resize(std::min(std::ssize(beam), width));
  }
  Beam result;
  for (const auto& entry : beam) result[entry.first] = std::log(total(entry));
  return result;
}

void expect_beam(const std::vector<Hypothesis>& hypotheses, const Beam& expected) {
  ASSERT_EQ(hypotheses.size(), expected.size());
  for (const Hypothesis& hypothesis : hypotheses) {
    ASSERT_TRUE(expected.contains(hypothesis.tokens));
    EXPECT_NEAR(hypothesis.score, expected.at(hypothesis.tokens), 1e-12);  // a few roundings per frame
  }
}

TEST(Decode, GreedyMergesRepeatsButNotAcrossABlank) {
  const Tensor scores = Tensor::from_values<float>({0, 1, 0, 1, 0, 0, 0, 1, 0, 0, 1, 1, 0, 0, 1}, {1, 5, 3});
  using Labels = std::vector<Indices>;
  EXPECT_EQ(ctc_greedy_decode(scores, {}, {.batch_first = true}), (Labels{{1, 1, 2}}));
  EXPECT_EQ(ctc_greedy_decode(scores, indices({4}), {.blank = -2, .batch_first = true}), (Labels{{0}}));
}

TEST(Decode, GreedyFindsThePeakAndNanAtEveryPlaceOfARow) {
  for (const DType dtype : kFloatingDTypes) {
    for (const int64_t classes : {3, 16, 31, 33, 70}) {
      for (int64_t label = 1; label < classes; ++label) {
        Floats row(classes, -2);
        row[label] = row.back() = -1;
        const auto decode = [&] {
          return ctc_greedy_decode(cast(Tensor::from_values(row, {1, 1, classes}), dtype));
        };
        ASSERT_EQ(decode()[0], Indices{label});
        row[label - 1] = std::nanf("");
        ASSERT_TRUE(refuses(decode, {"ctc_greedy_decode", "NaN", "frame 0"}));
      }
    }
  }
}

TEST(Decode, TheBeamIsThatOfAPlainSearch) {
  for (const int64_t classes : {2, 3, 37}) {
    for (const int64_t width : {1, 2, 5, 12}) {
      const Tensor scores = noise({30, 1, classes}, width);
      expect_beam(ctc_beam_decode(scores, {}, {.beam_width = width, .n_best = width})[0],
                  plain_search(scores, width));
    }
  }
}

TEST(Decode, UnprunedScoresAreMinusTheLoss) {
  const Tensor scores = noise({6, 1, 3}, 0);
  const auto hypotheses = ctc_beam_decode(scores, {}, {.beam_width = 1000, .n_best = 1000})[0];
  EXPECT_EQ(hypotheses.size(), plain_search(scores, 1000).size());
  for (const Hypothesis& hypothesis : hypotheses) {
    const Tensor loss = ctc_loss(scores, indices(hypothesis.tokens), {}, {}, {.from_logits = false});
    EXPECT_NEAR(hypothesis.score, -loss.item(), 1e-12);
  }
}

TEST(Decode, ThreadsDoNotChangeTheResult) {
  const Tensor scores = noise({400, 9, 5}, 1);
  const int before = get_num_threads();
  set_num_threads(1);
  const auto beams = ctc_beam_decode(scores, {}, {.n_best = 3});
  const auto labels = ctc_greedy_decode(scores);
  set_num_threads(4);
  EXPECT_EQ(ctc_beam_decode(scores, {}, {.n_best = 3}), beams);
  EXPECT_EQ(ctc_greedy_decode(scores), labels);
  set_num_threads(before);
}

TEST(Decode, UndefinedScoresAreAnError) {
  EXPECT_TRUE(refuses([] { ctc_beam_decode({}); }, {"ctc_beam_decode", "log_probs is undefined"}));
}

}  // namespace
}  // namespace sternway::unit
