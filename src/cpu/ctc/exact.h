#pragma once

// The slow route, for the rare sequence whose total weight is too small for the exponent route. loops/table.h
// defines the terms, and rules/ctc/recursion.h has the recursion.
#include <functional>
#include <span>
#include <vector>

#include "base/interrupt.h"
#include "cpu/ctc/loops/table.h"
#include "rules/ctc/hvp.h"
#include "rules/exact_weight.h"

namespace sternway::cpu {

/// Whether some path spells the target without a score of -inf. `find_masked(frame, masked)` sets a flag for
/// each slot that has one. This is the forward recursion on one bit a state, 64 positions to a word.
bool has_path(const LatticeShape& shape,
              const std::function<void(int64_t frame, std::span<char> masked)>& find_masked);

/// The recursion of one sequence in `ExactWeight`s, state by state. It needs no beta: posteriors flow back
/// through the share of each alpha that came from each predecessor. It keeps alpha at every sqrt(frames)-th
/// frame, and recomputes the shares between on the way back.
template <class C>
class ExactLattice {
 public:
  using Weight = ExactWeight<C>;
  /// Fills in the score of each slot at a frame.
  using ReadScores = std::function<void(int64_t frame, std::span<double> scores)>;

  /// Runs the forward recursion. With `read_vector`, it also follows the means of rules/ctc/hvp.h, and
  /// `write_posteriors` writes the posteriors' tangents instead.
  ExactLattice(const LatticeShape& shape, ReadScores read_scores, ReadScores read_vector = {});

  double mean_of_paths() const { return mean_of_paths_; }

  /// The logarithm of the weight of all paths, less the sum of `shifts`, which cancels exactly.
  double log_total(std::span<const C> shifts) const;

  /// Writes each slot's posterior, `stride` apart. Frames must be asked for from the last to the first.
  void write_posteriors(int64_t frame, C* posteriors, int64_t stride);

 private:
  struct States {
    Weight blank;
    Weight label;
    StateMeans means;
  };

  /// Advances `alpha` over a frame, and leaves that frame's shares in `shares_`.
  void advance(std::vector<States>& alpha, int64_t frame);

  const LatticeShape& shape_;
  std::size_t positions_;
  /// The frames from one checkpoint to the next.
  int64_t period_;
  ReadScores read_scores_;
  ReadScores read_vector_;
  /// These four are by slot, for one frame.
  std::vector<double> scores_;
  std::vector<double> vector_;
  std::vector<Weight> emissions_;
  std::vector<double> slot_posteriors_;
  std::vector<std::vector<States>> checkpoints_;
  /// [period, positions]
  std::vector<ArrivalShares> shares_;
  /// By position, for the next frame to be asked for.
  std::vector<StatePosteriors> state_posteriors_;
  /// Like the last two; empty without a vector.
  std::vector<ArrivalShares> share_tangents_;
  std::vector<StatePosteriors> state_tangents_;
  double mean_of_paths_ = 0;
  Weight total_{};
  InterruptMeter interrupts_;
};

}  // namespace sternway::cpu
