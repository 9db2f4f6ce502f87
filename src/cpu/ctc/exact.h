#pragma once

#include <functional>
#include <span>
#include <vector>

#include "rules/ctc/recursion.h"

namespace sternway::cpu {

/// The recursions of one sequence in `SplitLog`s, cell by cell, for the rare one that meets the fast route's
/// floors. It keeps the forward states of every sqrt(frames)-th frame, and redoes the frames between on the
/// way back.
class ExactLattice {
 public:
  /// Fills in the emission of each slot at a frame.
  using Emit = std::function<void(int64_t frame, std::span<SplitLog> emissions)>;

  ExactLattice(std::span<const std::int32_t> slot_of_label, int slots, int blank_slot, int64_t frames,
               Emit emit);

  /// The weight of all paths.
  SplitLog total() const { return total_; }

  /// By slot. Frames must be asked for in turn, from the last to the first.
  std::span<const double> posteriors(int64_t frame);

 private:
  struct States {
    SplitLog blank;
    SplitLog label;
  };
  using Frame = std::vector<States>;

  bool skips(std::size_t u) const { return u > 0 && (u == labels_.size() || labels_[u] != labels_[u - 1]); }
  SplitLog emission(int slot) const { return emissions_[static_cast<std::size_t>(slot)]; }
  void advance(Frame& states, int64_t frame);

  std::span<const std::int32_t> labels_;
  int blank_slot_;
  int64_t period_;
  Emit emit_;
  std::vector<SplitLog> emissions_;
  std::vector<double> posteriors_;
  std::vector<Frame> checkpoints_;
  /// The forward states of the frames since the last checkpoint that are still to be asked for.
  std::vector<Frame> pending_;
  Frame backward_;
  SplitLog total_;
};

}  // namespace sternway::cpu
