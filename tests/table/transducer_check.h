#pragma once

// Turns a description of a transducer's batch into calls, and judges them against the reference.
#include <functional>
#include <vector>

#include "loss_inputs.h"

namespace sternway::table {

struct TransducerSequence {
  int64_t positions() const { return std::ssize(labels) + 1; }
  double& logit(int64_t t, int64_t u, int64_t at) { return logits[(t * positions() + u) * width + at]; }

  int64_t frames;
  /// Tokens, then durations.
  int64_t width;
  std::vector<int64_t> labels;
  /// [frames, positions, width]
  std::vector<double> logits;
};

/// The fields that `CtcCase` has too mean the same.
struct TransducerCase {
  std::vector<int64_t> frames{};
  std::vector<int64_t> labels{};
  /// Without the durations.
  int64_t classes = 6;
  DType dtype = DType::float32;
  double scale = 1;
  /// With durations the loss is TDT.
  TransducerOptions options{};
  bool packed = false;
  /// The frames and positions of padded logits, and the labels of padded targets, beyond the longest
  /// sequence.
  int64_t spare = 0;
  /// The gradient overwrites the logits.
  bool in_place = false;
  TargetForm targets = TargetForm::padded;
  DType integers = DType::int64;
  bool labels_on_host = false;
  bool lengths_on_host = false;
  bool implicit_lengths = false;
  Upstream upstream = Upstream::none;
  double upstream_scale = 1;
  Arrangement arrangement = kArrangements[0];
  bool enumerate = false;
  bool through_tape = false;
  Fault fault{};
  /// A fault too: sequence 1 has one label more than its logits have positions for.
  bool extra_label = false;
  std::function<void(TransducerSequence&, int64_t)> edit{};
};

/// Logits below -1e8 count as masks, which must all be equal.
SequenceTruth truth_of(const TransducerSequence& sequence, TransducerOptions options, DType dtype,
                       bool enumerate = false);

/// rnnt_loss or tdt_loss, with and without the gradient.
void check_transducer(Trial& trial, const TransducerCase& spec);

}  // namespace sternway::table
