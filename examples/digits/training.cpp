#include "training.h"

#include <sternway/decode.h>
#include <sternway/ops.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "adam.h"
#include "log_mel.h"

namespace digits {
namespace {

using sternway::Ragged;
using sternway::Tensor;

struct Batch {
  /// [B, T * kMelBands], padded with zeros.
  Tensor features;
  /// How many of the network's output frames belong to each utterance.
  Tensor frames;
  Ragged words;
};

Batch make_batch(std::span<const Utterance> utterances, const Network& network, LogMel& log_mel) {
  std::vector<std::vector<float>> features;
  Words words;
  std::vector<std::int64_t> frames, word_counts;
  std::int64_t longest = 0;
  for (const Utterance& utterance : utterances) {
    const std::int64_t length = std::ssize(features.emplace_back(log_mel(utterance.samples)));
    longest = std::max(longest, length);
    frames.push_back(network.output_frames(length / kMelBands));
    words.insert(words.end(), utterance.words.begin(), utterance.words.end());
    word_counts.push_back(std::ssize(utterance.words));
  }
  const Tensor padded = Tensor::zeros({std::ssize(features), longest});
  for (std::size_t b = 0; b < features.size(); ++b) {
    std::copy(features[b].begin(), features[b].end(), padded.data<float>() + b * longest);
  }
  return {padded, Tensor::from_values(frames),
          Ragged::from_lengths(Tensor::from_values(words), {word_counts})};
}

/// Rises over the first tenth of the steps, then falls in a straight line to zero.
float learning_rate(int step, const TrainingOptions& options) {
  const float done = (step - 0.5f) / options.steps;
  return options.peak_learning_rate * std::min(done / 0.1f, (1 - done) / 0.9f);
}

}  // namespace

void train(Network& network, const Speakers& speakers, const TrainingOptions& options, std::mt19937& random,
           const Progress& progress) {
  // Clipped recordings can leave an utterance fewer frames than words; it then counts for nothing.
  const sternway::CtcOptions ctc{
      .blank = kBlank, .reduction = sternway::Reduction::mean, .batch_first = true, .zero_infinity = true};
  LogMel log_mel;
  Adam adam(network.parameters());
  std::vector<Utterance> utterances(options.batch_size);
  for (int step = 1; step <= options.steps; ++step) {
    for (Utterance& utterance : utterances) utterance = training_utterance(speakers, random);
    const Batch batch = make_batch(utterances, network, log_mel);
    const Tensor loss = sternway::ctc_loss(network(batch.features), batch.words, batch.frames, {}, ctc);
    if (!std::isfinite(loss.item())) {
      throw std::runtime_error("training diverged at step " + std::to_string(step) +
                               "; try a lower learning rate");
    }
    loss.backward();
    adam.step(learning_rate(step, options));
    progress(step, loss.item());
  }
}

std::vector<Transcript> transcribe(const Network& network, std::span<const Utterance> utterances) {
  const sternway::NoGradScope not_recorded;
  LogMel log_mel;
  std::vector<Transcript> transcripts;
  for (const Utterance& utterance : utterances) {
    const std::vector<float> features = log_mel(utterance.samples);
    const Tensor logits = network(Tensor::from_values(features, {1, std::ssize(features)}));
    const auto heard = sternway::ctc_greedy_decode(logits, {}, {.blank = kBlank, .batch_first = true})[0];
    transcripts.push_back({utterance.words, Words(heard.begin(), heard.end())});
  }
  return transcripts;
}

}  // namespace digits
