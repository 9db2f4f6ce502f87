#pragma once

#include <optional>

#include "decode/align_lattice.h"

namespace sternway::decode {

/// The alignment of one sequence, in steps so short that the caller can report progress or give up in between.
///
/// The frames are cut into windows. The first pass keeps the states at the start of each. Then, from the last
/// window to the first, the path's state at the window's end is known; k frames earlier it was at most k
/// positions lower, so only that triangle is redone, keeping what went into each tile. Last, the tiles that the
/// path crosses are replayed with all their states, and the path is read from those.
class AlignSearch {
 public:
  /// `memory` has `plan.bytes`. All three must outlive the search.
  AlignSearch(const AlignTask& task, const AlignPlan& plan, std::byte* memory);
  AlignSearch(const AlignSearch&) = delete;
  AlignSearch& operator=(const AlignSearch&) = delete;

  bool done() const { return phase_ == Phase::done; }

  /// Returns the work that it did, in cells: one is a position at a frame.
  int64_t step();

 private:
  enum class Phase : std::uint8_t { check_scores, first_pass, second_pass, done };

  int64_t check_scores();
  int64_t first_pass();
  int64_t second_pass();

  int64_t advance(bool keep_inputs);
  StripRange strips_between(int64_t begin, int64_t end) const;
  double* checkpoint(int64_t window, int64_t strip) const;
  double* tile_input(int64_t block, int64_t strip) const;
  void open_window(int64_t window);
  bool choose_last_node();
  void trace_window();
  void visit(int64_t frame, int64_t frame_in_block);
  void finish_spans();
  void finish(double score);

  const AlignTask& task_;
  const AlignPlan& plan_;
  AlignBuffers buffers_{};
  std::optional<AlignLattice> lattice_;

  Phase phase_ = Phase::check_scores;
  /// The frames that the phase has dealt with.
  int64_t frame_ = 0;
  /// No state can exceed this.
  double ceiling_ = 0;

  /// After `goal_frame_` frames the path is at a position from `goal_low_` to `node_.position`.
  int64_t goal_frame_;
  int64_t goal_low_;
  AlignNode node_;
  int64_t window_ = 0;
  int64_t window_first_strip_ = 0;
  double score_ = 0;
  /// The probabilities of the blank frames since a wildcard last absorbed one.
  double pause_sum_ = 0;
};

}  // namespace sternway::decode
