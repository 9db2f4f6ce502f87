#include "utterance.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace digits {
namespace {

constexpr std::size_t kMostWords = 7;
constexpr std::size_t kShortestGap = kSampleRate * 20 / 1000;
constexpr std::size_t kLongestGap = kSampleRate * 150 / 1000;
constexpr float kNoiseLevel = 3e-4f;

std::size_t between(std::size_t first, std::size_t last, std::mt19937& random) {
  return std::uniform_int_distribution(first, last)(random);
}

void append_gap(Samples& samples, std::mt19937& random) {
  samples.resize(samples.size() + between(kShortestGap, kLongestGap, random));
}

/// Linear interpolation is enough here: its distortion is just one more variation to train on.
void append_word(Utterance& utterance, const Recording& recording, std::mt19937& random, double speed = 1,
                 float gain = 1) {
  utterance.words.push_back(recording.digit);
  append_gap(utterance.samples, random);
  const Samples& source = recording.samples;
  const std::ptrdiff_t last = std::ssize(source) - 1;
  for (double position = 0; position <= last; position += speed) {
    const auto before = static_cast<std::ptrdiff_t>(position);
    const float rise = source[std::min(before + 1, last)] - source[before];
    utterance.samples.push_back(gain * (source[before] + static_cast<float>(position - before) * rise));
  }
}

/// Drawing a normal number for every sample would cost more than the features, so stretches of one long
/// noise are reused.
const Samples& stored_noise() {
  static const Samples noise = [] {
    std::mt19937 random;
    std::normal_distribution normal(0.0f, kNoiseLevel);
    Samples samples(1 << 18);
    for (float& sample : samples) sample = normal(random);
    return samples;
  }();
  return noise;
}

/// The noise keeps the gaps from being digital silence, which would give the word boundaries away.
void finish(Utterance& utterance, std::mt19937& random) {
  append_gap(utterance.samples, random);
  const Samples& noise = stored_noise();
  std::size_t position = between(0, noise.size() - 1, random);
  for (float& sample : utterance.samples) {
    sample += noise[position];
    if (++position == noise.size()) position = 0;
  }
}

}  // namespace

Utterance training_utterance(const Speakers& speakers, std::mt19937& random) {
  const auto& recordings = std::next(speakers.begin(), between(0, speakers.size() - 1, random))->second;
  Utterance utterance;
  for (std::size_t count = between(1, kMostWords, random); count > 0; --count) {
    const Recording& recording = recordings[between(0, recordings.size() - 1, random)];
    const double speed = std::uniform_real_distribution(0.9, 1.1)(random);
    const float decibels = std::uniform_real_distribution(-6.0f, 6.0f)(random);
    append_word(utterance, recording, random, speed, std::pow(10.0f, decibels / 20));
  }
  finish(utterance, random);
  return utterance;
}

std::vector<Utterance> test_utterances(const Speakers& speakers, std::mt19937& random) {
  std::vector<Utterance> utterances;
  for (auto [name, unused] : speakers) {
    std::shuffle(unused.begin(), unused.end(), random);
    while (!unused.empty()) {
      Utterance& utterance = utterances.emplace_back();
      for (std::size_t count = between(1, kMostWords, random); count > 0 && !unused.empty(); --count) {
        append_word(utterance, unused.back(), random);
        unused.pop_back();
      }
      finish(utterance, random);
    }
  }
  return utterances;
}

}  // namespace digits
