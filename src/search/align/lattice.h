#pragma once

#include <cmath>

#include "search/align/plan.h"

namespace sternway::search::align {

/// One state of the lattice.
struct Node {
  int64_t position;
  cpu::AlignState kind;
};

/// The strips [first, end).
struct StripRange {
  int64_t first;
  int64_t end;
};

/// A sequence's target as the vector loops read it, its current states, and the scores of one block of
/// frames. plan.h defines the terms, and cpu/search/loops/align.h the recursion.
class Lattice {
 public:
  /// Starts before the first frame. The plan must fit, the peaks must be in their buffer, and `row_of_class`
  /// must be filled with the blank's row.
  Lattice(const Task& task, const Plan& plan, const Buffers& buffers);

  /// The states of `strip`; those of all strips follow each other.
  double* states(int64_t strip) const { return buffers_.states + strip * plan_.strip_states; }
  /// The value of `node` in a copy of all states.
  double value(const double* states, Node node) const;
  /// The largest state of `strip`.
  double best_in(int64_t strip) const;

  /// Makes the states of `strips` impossible.
  void clear(StripRange strips);
  /// Goes back to before the first frame.
  void restart();

  /// Takes `strips` through the frames of `block`, as if no path came from below them. Unless `inputs` is
  /// null, what went into each tile is stored there, one after another.
  void advance(int64_t block, StripRange strips, double* inputs);

  /// Redoes the first `frames` of a tile from its `input`, for `predecessor` and `score`.
  void replay(int64_t block, int64_t strip, int64_t frames, double* input);

  /// The best state to be in before `frame` of the replayed tile, on a path that is at `node` after it. Of
  /// equal ones it takes the latest in the target.
  Node predecessor(Node node, int64_t frame) const;

  /// What `node` adds at `frame` of the replayed tile.
  double score(Node node, int64_t frame) const;

 private:
  /// Where a position lies in its strip's arrays, which are in lane order.
  int64_t index_in_strip(int64_t position) const {
    const int64_t within = position & (plan_.strip_positions - 1);
    return within % cpu::kAlignStripVectors * loops_.lanes + within / cpu::kAlignStripVectors;
  }
  /// The same in the arrays that hold all strips.
  int64_t index_in_target(int64_t position) const {
    return (position & -plan_.strip_positions) + index_in_strip(position);
  }

  /// Gives each class of the target a row of the emission table, and fills the arrays that go by position.
  void read_target();
  /// Copies the scores that `strips` need in `block` into the emission table.
  void load_scores(int64_t block, StripRange strips);
  cpu::AlignTile tile(int64_t strip, int64_t frames, double* states, double* edge) const;

  const Task& task_;
  const Plan& plan_;
  const Buffers& buffers_;
  const cpu::AlignLoops& loops_;
  const cpu::AlignLoops::Recursion& recursion_;
  /// The length of `Buffers::gathered_rows`.
  int64_t gathered_rows_ = 0;
  /// The block of which every row is in the emission table, if any.
  int64_t loaded_block_ = -1;
  /// By frame of the replayed tile: the label state just below its strip.
  const double* replayed_edge_ = nullptr;
};

// These two run once per frame of the path, so they are inline.

inline Node Lattice::predecessor(Node node, int64_t frame) const {
  using namespace cpu;
  const int64_t position = node.position;
  const int64_t index = index_in_strip(position);
  const double* const before = buffers_.history + frame * plan_.strip_states;
  const auto at = [&](AlignState kind) { return before[kind * plan_.strip_positions + index]; };
  const double below = index == 0 ? replayed_edge_[frame] : before[index_in_strip(position - 1)];
  const bool from_below = position > 0 && below > at(kBlankState);
  const Node arrival = from_below ? Node{position - 1, kLabelState} : Node{position, kBlankState};
  const double arrived = from_below ? below : at(kBlankState);

  if (node.kind == kBlankState) return arrival;
  const double entry = buffers_.entries[index_in_target(position)];
  if (node.kind == kWildcardState) return arrived + entry > at(kWildcardState) ? arrival : node;
  const bool repeats = buffers_.skips[index_in_target(position)] != 0;
  Node best = repeats ? Node{position, kBlankState} : arrival;
  double best_value = repeats ? at(kBlankState) : arrived;
  // A wildcard is taken only if it gains something.
  if (std::isfinite(entry) && at(kWildcardState) > best_value) {
    best = {position, kWildcardState};
    best_value = at(kWildcardState);
  }
  return best_value > at(kLabelState) ? best : node;
}

inline double Lattice::score(Node node, int64_t frame) const {
  const int64_t row = node.kind == cpu::kLabelState   ? buffers_.rows[node.position]
                      : node.kind == cpu::kBlankState ? cpu::kAlignBlankRow
                                                      : cpu::kAlignWildcardRow;
  return buffers_.emissions[row * cpu::kAlignRowStride + frame];
}

}  // namespace sternway::search::align
