// Connected digits, made by joining one to seven recordings of one speaker.
#pragma once

#include <random>
#include <vector>

#include "corpus.h"
#include "transcript.h"

namespace digits {

struct Utterance {
  Words words;
  Samples samples;
};

/// Random recordings, each at a random speed and loudness.
Utterance training_utterance(const Speakers& speakers, std::mt19937& random);

/// Every recording exactly once and unchanged, in random company.
std::vector<Utterance> test_utterances(const Speakers& speakers, std::mt19937& random);

}  // namespace digits
