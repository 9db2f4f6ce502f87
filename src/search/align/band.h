#pragma once

#include "search/align/lattice.h"
#include "search/steps.h"

namespace sternway::search::align {

/// What is known of the best path after `frame` frames.
struct Goal {
  int64_t frame;
  int64_t lowest_position;
  int64_t highest_position;
  /// Its score there is at least this; -inf if nothing is known.
  double floor;
};

/// The range of strips (see plan.h) that a best path to a goal may be in, block by block. Only those are
/// computed.
///
/// Every state of a best path keeps its exact value. Others may come out too low. Those at positions too
/// low to get to the goal may hold anything, since only other such states depend on them.
class Band {
 public:
  Band(const Plan& plan, const Buffers& buffers, Lattice& lattice)
      : plan_(plan), lattice_(lattice), peaks_(buffers.peaks), peak_sums_(buffers.peak_sums) {}

  /// Fills `Buffers::peak_sums`, which `drop_hopeless` needs.
  Steps sum_peaks();

  /// Starts afresh from the lattice's states, which are those before `frame`.
  void set_goal(int64_t frame, const Goal& goal);
  const Goal& goal() const { return goal_; }

  /// The strips that can be reached by frame `end`, and can get to the goal from frame `begin`.
  StripRange reachable(int64_t begin, int64_t end) const;

  /// Drops the outer strips that would miss the floor even with the best class of every frame from `frame`
  /// on.
  void drop_hopeless(int64_t frame);

  /// Drops all but the strips near the best one. That may lose the best path, so it serves only to find a
  /// floor.
  void keep_near_best();

  /// Moves on to the block of frames [begin, end), and returns its strips.
  StripRange enter_block(int64_t begin, int64_t end);

 private:
  /// Makes the states of the other live strips impossible.
  void narrow_to(StripRange kept);

  const Plan& plan_;
  Lattice& lattice_;
  const double* peaks_;
  double* peak_sums_;
  /// The sum of the peaks' absolute values.
  double peak_magnitude_ = 0;
  Goal goal_{};
  /// Never empty. Reachable states outside it are -inf.
  StripRange live_{};
};

}  // namespace sternway::search::align
