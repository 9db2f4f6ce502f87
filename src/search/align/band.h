#pragma once

#include "search/align/lattice.h"

namespace sternway::search {

/// What is known of the best path after `frame` frames.
struct AlignGoal {
  int64_t frame;
  int64_t lowest_position;
  int64_t highest_position;
  /// Its score there is at least this; -inf if nothing is known.
  double floor;
};

/// The strips of a lattice that a best path to a goal may be in, block by block.
///
/// Every state of a best path keeps its exact value. Others may come out too low. Those too far down to get
/// to the goal may hold anything, since only their own kind depends on them.
class AlignBand {
 public:
  AlignBand(const AlignPlan& plan, const AlignBuffers& buffers, AlignLattice& lattice);

  /// Starts afresh from the lattice's states, which are those before `frame`.
  void aim(int64_t frame, const AlignGoal& goal);
  const AlignGoal& goal() const { return goal_; }

  /// The strips that can be reached by frame `end`, and can get to the goal from frame `begin`.
  StripRange reachable(int64_t begin, int64_t end) const;

  /// Drops the outer strips that would miss the floor even with the best class of every frame from `frame`
  /// on.
  void drop_hopeless(int64_t frame);

  /// Drops all but the strips near the best one. That may lose the best path, so it serves only to find a
  /// floor.
  void keep_near_best();

  /// Moves on to the block of frames [begin, end), and returns its strips.
  StripRange enter(int64_t begin, int64_t end);

 private:
  void narrow_to(StripRange kept);

  const AlignPlan& plan_;
  AlignLattice& lattice_;
  double* peak_sums_;
  double peak_magnitude_ = 0;
  AlignGoal goal_{};
  /// Never empty. Reachable states outside it are -inf.
  StripRange live_{};
};

}  // namespace sternway::search
