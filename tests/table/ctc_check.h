#pragma once

// Turns a description of a CTC batch into calls, and judges them against the reference.
#include <functional>
#include <string>
#include <vector>

#include "loss_inputs.h"

namespace sternway::table {

struct Sequence {
  double& score(int64_t frame, int64_t label) { return scores[frame * classes + label]; }

  int64_t frames;
  int64_t classes;
  int64_t blank;
  std::vector<int64_t> labels;
  std::vector<double> scores;
};

enum class ScoreForm : std::uint8_t { time_major, batch_first, ragged };

struct CtcCase {
  /// One entry per sequence.
  std::vector<int64_t> frames{};
  std::vector<int64_t> labels{};
  int64_t classes = 6;
  DType dtype = DType::float32;
  /// Of the scores, which know nothing of the targets.
  double scale = 1;
  /// The chance that a label repeats the one before it, beyond what few classes force.
  int repeat_percent = 15;
  /// `batch_first` is set from the form.
  CtcOptions options{};
  ScoreForm scores = ScoreForm::time_major;
  TargetForm targets = TargetForm::padded;
  DType integers = DType::int64;
  bool labels_on_host = false;
  bool lengths_on_host = false;
  /// Leaves out each vector of lengths that says nothing.
  bool implicit_lengths = false;
  Upstream upstream = Upstream::none;
  double upstream_scale = 1;
  Arrangement arrangement = kArrangements[0];
  /// Judges by enumerating paths instead of by recursion.
  bool enumerate = false;
  bool through_tape = false;
  /// Checks `ctc_loss_hvp` instead.
  bool hessian = false;
  Fault fault{};
  /// Changes a sequence, given its number, after it is drawn.
  std::function<void(Sequence&, int64_t)> edit{};
};

/// The fewest frames that can spell `labels`.
int64_t frames_needed(const std::vector<int64_t>& labels);

SequenceTruth truth_of(const Sequence& sequence, DType dtype, bool from_logits, bool enumerate = false);

/// ctc_loss_and_grad and ctc_loss.
void check_ctc(Trial& trial, const CtcCase& spec);

/// ctc_loss_grad, on a saved gradient with the shape and form of the scores.
void check_ctc_loss_grad(Trial& trial, const CtcCase& spec);

}  // namespace sternway::table
