// The features, the added operators, the scoring, and that training learns.
#include <gmock/gmock.h>
#include <sternway/error.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "log_mel.h"
#include "operators.h"
#include "synthetic.h"
#include "training.h"

namespace digits {
namespace {

using sternway::Tensor;

TEST(WordErrors, EachKindOfEditCountsOnce) {
  EXPECT_EQ(edit_distance({1, 2, 3}, {1, 2, 3}), 0);
  EXPECT_EQ(edit_distance({1, 2, 3}, {1, 9, 3}), 1);
  EXPECT_EQ(edit_distance({1, 2, 3}, {2, 3}), 1);
  EXPECT_EQ(edit_distance({1, 2, 3}, {0, 1, 2, 3}), 1);
  EXPECT_EQ(edit_distance({1, 2, 3, 4}, {2, 3, 4, 5}), 2);
  EXPECT_EQ(edit_distance({1, 2, 3}, {}), 3);
  EXPECT_EQ(edit_distance({}, {7, 7}), 2);
}

TEST(WordErrors, TheRateIsOverAllWordsSaid) {
  const Transcript transcripts[] = {{{1}, {2, 3}}, {{1, 2, 3, 4, 5, 6, 7}, {1, 2, 3, 4, 5, 6, 7}}};
  EXPECT_EQ(count_word_errors(transcripts).percent(), 25);
}

TEST(Words, AreSpelledOutWithSpacesBetween) { EXPECT_EQ(spelled_out({4, 4, 0}), "four four zero"); }

TEST(Features, AToneIsLoudestInTheBandAroundIt) {
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  LogMel log_mel;
  for (const double hertz : {250.0, 1000.0, 3200.0}) {
    Samples samples(1000);
    for (int i = 0; i < 1000; ++i) samples[i] = std::sin(2 * std::numbers::pi * hertz * i / kSampleRate);
    const std::vector<float> features = log_mel(samples);
    ASSERT_EQ(features.size(), 11 * kMelBands);
    const double band = (mel(hertz) - mel(60)) / (mel(3900) - mel(60)) * (kMelBands + 1) - 1;
    EXPECT_EQ(std::max_element(features.data(), features.data() + kMelBands) - features.data(),
              std::lround(band));
  }
}

TEST(Operators, ALayerGivesTheValuesWorkedOutByHand) {
  const Tensor x = Tensor::from_values<float>({1, 2, 3, 4}, {1, 2, 2});
  const Tensor weights = Tensor::from_values<float>({1, 0, -1, 2, 1, 0}, {2, 3});
  const Tensor y = relu(bias(matmul(x, weights, {.flatten = true}), Tensor::from_values<float>({0, -3, 2})));
  EXPECT_EQ(y.shape(), (sternway::Dims{1, 6}));
  EXPECT_EQ(y.to_vector<float>(), (std::vector<float>{5, 0, 1, 11, 1, 0}));
  EXPECT_THROW(matmul(x, Tensor::zeros({3, 3})), sternway::ValueError);
  EXPECT_THROW(bias(x, Tensor::zeros({3})), sternway::ValueError);
}

TEST(Operators, GradientsEqualFiniteDifferences) {
  // Whole numbers and a small power of two keep all arithmetic exact, and the half keeps relu off its kink.
  constexpr float kStep = 1.0f / 64;
  std::mt19937 random;
  const auto draw = [&](const sternway::Dims& shape, float shift = 0) {
    std::vector<float> values(shape.product());
    for (float& value : values) value = std::uniform_int_distribution(-3, 3)(random) + shift;
    return Tensor::from_values(values, shape);
  };
  const sternway::TensorArray inputs{draw({2, 5, 7}), draw({7, 3}), draw({3}, 0.5f)};
  const Tensor out_grad = draw({2, 15});
  const auto layer = [&] { return relu(bias(matmul(inputs[0], inputs[1], {.flatten = true}), inputs[2])); };
  const auto loss = [&] {
    const std::vector<float> y = layer().to_vector<float>();
    return std::inner_product(y.begin(), y.end(), out_grad.data<float>(), 0.0);
  };
  for (const Tensor& input : inputs) input.set_requires_grad();
  layer().backward(out_grad);

  const double unchanged = loss();
  for (const Tensor& input : inputs) {
    for (std::int64_t i = 0; i < input.numel(); ++i) {
      input.data<float>()[i] += kStep;
      EXPECT_EQ(input.grad().data<float>()[i], (loss() - unchanged) / kStep);
      input.data<float>()[i] -= kStep;
    }
  }
}

TEST(Network, PredictsHowManyFramesItGives) {
  std::mt19937 random;
  const Network network(random);
  for (std::int64_t frames = 1; frames < 20; ++frames) {
    EXPECT_EQ(network(Tensor::zeros({2, frames * kMelBands})).shape(),
              (sternway::Dims{2, network.output_frames(frames), kClassCount}));
  }
}

TEST(Training, AShortRunUnderstandsVoicesThatItNeverHeard) {
  const Corpus corpus = synthesise_corpus();
  for (const auto& [voice, recordings] : corpus.test) EXPECT_FALSE(corpus.train.contains(voice));
  std::mt19937 random;
  Network network(random);
  train(network, corpus.train, {.steps = 400}, random, [](int, double) {});
  // Guessing gets about 90% wrong; the margin is for rounding that differs between processors.
  EXPECT_LT(count_word_errors(transcribe(network, test_utterances(corpus.test, random))).percent(), 25);
}

}  // namespace
}  // namespace digits
