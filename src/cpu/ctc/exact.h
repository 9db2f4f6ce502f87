#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/interrupt.h"
#include "rules/ctc/recursion.h"
#include "rules/exact_weight.h"

namespace sternway::cpu {

/// A target whose distinct classes, the blank included, are numbered as slots.
struct SlotTarget {
  /// Whether a path may go from label u - 1 straight to label u.
  bool skips(std::size_t u) const { return u > 0 && u < labels.size() && labels[u] != labels[u - 1]; }

  /// The slot of each label.
  std::span<const std::int32_t> labels;
  int blank;
  int slots;
};

/// Whether some path spells `target` without a score of -inf. `find_masked(frame, masked)` sets a flag for
/// each slot that has one. This is the forward recursion on one bit a state, 64 positions to a word.
bool has_path(const SlotTarget& target, int64_t frames,
              const std::function<void(int64_t frame, std::span<char> masked)>& find_masked);

/// The recursion of one sequence in `ExactWeight`s, cell by cell, for the rare one whose total meets the
/// floors of the exponent route. It keeps the forward states of every sqrt(frames)-th frame, and redoes the
/// frames between on the way back.
template <class C>
class ExactLattice {
 public:
  using Weight = ExactWeight<C>;
  /// Fills in the score of each slot at a frame.
  using ReadScores = std::function<void(int64_t frame, std::span<double> scores)>;

  /// Runs the forward recursion.
  ExactLattice(const SlotTarget& target, int64_t frames, ReadScores read_scores);

  /// The logarithm of the weight of all paths, less the sum of `shifts`, which cancels exactly.
  double log_total(std::span<const C> shifts) const;

  /// By slot. Frames must be asked for in turn, from the last to the first.
  std::span<const double> posteriors(int64_t frame);

 private:
  struct States {
    Weight blank;
    Weight label;
  };

  /// Takes in a frame, and leaves its shares in `shares_`.
  void advance(std::vector<States>& states, int64_t frame);

  SlotTarget target_;
  std::size_t positions_;
  /// The frames from one checkpoint to the next.
  int64_t period_;
  ReadScores read_scores_;
  /// These three are by slot, for one frame.
  std::vector<double> scores_;
  std::vector<Weight> emissions_;
  std::vector<double> slot_posteriors_;
  std::vector<std::vector<States>> checkpoints_;
  /// [period, positions]
  std::vector<ArrivalShares> shares_;
  /// By position, for the next frame to be asked for.
  std::vector<StatePosteriors> state_posteriors_;
  Weight total_{};
  InterruptMeter interrupts_;
};

}  // namespace sternway::cpu
