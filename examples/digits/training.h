// Training the network with the CTC loss, and transcribing with it.
#pragma once

#include <functional>
#include <random>
#include <span>
#include <vector>

#include "network.h"
#include "utterance.h"

namespace digits {

struct TrainingOptions {
  int steps = 2000;
  int batch_size = 8;
  float peak_learning_rate = 2e-3f;
};

/// Gets the number of steps taken and the loss of the last one, per word.
using Progress = std::function<void(int step, double loss)>;

/// Throws std::runtime_error if the loss stops being finite.
void train(Network& network, const Speakers& speakers, const TrainingOptions& options, std::mt19937& random,
           const Progress& progress);

std::vector<Transcript> transcribe(const Network& network, std::span<const Utterance> utterances);

}  // namespace digits
