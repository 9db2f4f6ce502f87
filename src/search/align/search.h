#pragma once

#include <optional>

#include "search/align/band.h"

namespace sternway::search {

/// The alignment of one sequence, in steps so short that the caller can report progress or give up in
/// between.
///
/// The frames are cut into windows. The first pass keeps the states at the start of each. Then, from the last
/// window to the first, the path's state at the window's end is known; k frames earlier it was at most k
/// positions lower, so only that triangle is redone, keeping what went into each tile. Last, the tiles that
/// the path crosses are replayed with all their states, and the path is read from those.
///
/// On a long target a narrow scouting pass comes first. The path that it finds is thrown away, but its score
/// is a floor for the best one, which lets the first pass drop states that provably fall short.
class AlignSearch {
 public:
  /// `memory` has `plan.bytes`. All three must outlive the search.
  AlignSearch(const AlignTask& task, const AlignPlan& plan, std::byte* memory);
  AlignSearch(const AlignSearch&) = delete;
  AlignSearch& operator=(const AlignSearch&) = delete;

  bool done() const { return phase_ == Phase::done; }

  struct Cells {
    int64_t done = 0;
    /// The share of the plan's work that was done or saved.
    int64_t planned = 0;
  };

  Cells step();

 private:
  enum class Phase : std::uint8_t { check_scores, scout, first_pass, second_pass, done };

  Cells check_scores();
  Cells scout();
  Cells first_pass();
  Cells second_pass();

  void start_pass(Phase phase, double floor);
  Cells advance();
  double* checkpoint(int64_t window, int64_t strip) const;
  double* tile_input(int64_t block, int64_t strip) const;
  void open_window(int64_t window, const AlignGoal& goal);
  void choose_last_node();
  void trace_window();
  void visit(int64_t frame, int64_t frame_in_block);
  void finish_spans();
  void finish(double score);

  const AlignTask& task_;
  const AlignPlan& plan_;
  AlignBuffers buffers_{};
  std::optional<AlignLattice> lattice_;
  std::optional<AlignBand> band_;

  Phase phase_ = Phase::check_scores;
  /// The frames that the phase has dealt with.
  int64_t frame_ = 0;
  /// No state can exceed this.
  double ceiling_ = 0;

  /// The earliest state of the path that is known so far.
  AlignNode node_{};
  int64_t window_ = 0;
  int64_t window_first_strip_ = 0;
  double score_ = 0;
  /// The probabilities of the blank frames since a wildcard last absorbed one.
  double pause_sum_ = 0;
};

}  // namespace sternway::search
