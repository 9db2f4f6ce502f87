#pragma once

// CTC's vector loops; rules/ctc/recursion.h has the recursion. They work on tiles of as many frames as a
// vector has lanes. By class, a tile has its frames in the lanes; in the lattice, positions are in the lanes.
// A transpose in registers turns one into the other, so nothing is gathered or scattered element by element.
//
// There are two routes. On that of ratios an emission is one float, relative to the blank's. On that of
// exponents a weight takes two vectors, of mantissas and of integer exponents. The classes that a sequence
// needs are numbered as slots: all of them if they are few, or else its own.
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

/// Float's exp cannot be trusted with a score this far below its frame's best, so it gets the floor.
inline constexpr double kDeepestScore = -0x1p20;

/// The route of ratios takes no class that is likelier than the blank by more than this factor, and no label
/// that is less likely by more.
inline constexpr float kLargestRatio = 0x1p90F;

template <class T>
struct ScoreTile {
  const T* rows;
  std::int64_t row_stride;
  /// How far on the rows to prefetch lie.
  std::int64_t ahead;
  int frames;
  /// Null when every class has the slot of its own number.
  const std::int32_t* class_of_slot;
  int slots;
};

template <class C>
struct LatticeTile {
  /// By slot.
  C* emissions;
  int blank_slot;
  const std::int32_t* slot_of_position;
  /// Per position, whether a path may come straight from the label before it.
  C* skips;
  C* states;
  int frames;
  /// The blocks of positions that can be reached and can still finish. For exponents a block is a vector.
  std::int64_t first;
  std::int64_t last;
  /// The forward label states of those blocks at each frame. The forward loop takes null for "not needed".
  C* kept;
  /// Working space: [last - first, lanes] weights, or for ratios a number per position that `start` sets.
  C* work;
};

/// mantissa * 2^exponent
struct TotalWeight {
  double mantissa;
  std::int64_t exponent;
};

/// The lattice of ratios, for one size of block.
struct RatioLoops {
  int positions;
  /// Floats per block and tile.
  int kept_size;
  /// Sets the skips and the first forward states of a tile that has `all` blocks.
  void (*start)(const LatticeTile<float>& all);
  /// False if a ratio or a state is out of range.
  bool (*forward)(const LatticeTile<float>& tile);
  /// Returns the weight of all paths, and sets the last backward states.
  TotalWeight (*turn)(const LatticeTile<float>& all, const float* forward_states, std::int64_t labels);
  /// Also makes a vector of posteriors for each of `slots`. False if they are no probabilities.
  bool (*backward)(const LatticeTile<float>& tile, float* posteriors, int slots);
};

/// A gradient row that is still to be written: `factor` times what `RowTile::terms` holds.
template <class T>
struct LateRow {
  T* grad = nullptr;
  Compute<T> factor = 0;
};

/// The whole rows of a tile, when only the target's classes have slots.
template <class T>
struct RowTile {
  using C = Compute<T>;

  const T* scores;
  std::int64_t score_stride;
  /// Null for the loss alone.
  T* grad;
  std::int64_t grad_stride;
  /// How far on the rows to prefetch lie.
  std::int64_t scores_ahead;
  std::int64_t grad_ahead;
  /// A streamed row also asks for the next sequence's, whose own classes are then picked out of the cache.
  std::int64_t to_next_scores;
  int frames;
  int slots;
  std::int64_t classes;
  std::int64_t blank;
  const std::int32_t* class_of_slot;
  /// Each row's exponentials in some unit, or a streamed gradient of log-probabilities. Null if there are
  /// none, and one row unless they are kept.
  C* terms;
  std::int64_t terms_stride;
  /// By frame: a score, the sum of exp(score - shift), and that of the terms. A sum is NaN if the row has NaN
  /// or +inf, and 0 if it is all -inf.
  C* shifts;
  C* sums;
  C* totals;
  const C* posteriors;
  C scale;
  /// If given, the gradient goes past the cache. `write` leaves each row here until it computes the next.
  LateRow<T>* late;
};

/// The gradient is scale * (softmax - posterior), or from log-probabilities scale * -posterior, where a sum
/// is 1 or NaN. False if the scores are out of range.
template <class T>
struct RowLoops {
  /// On the way forward.
  bool (*measure)(const RowTile<T>& tile);
  /// On the way back, in place of `measure`.
  bool (*write)(const RowTile<T>& tile);
};

/// Rows of a gradient that are each multiplied by their sequence's factor, or zeroed if they are padding.
template <class T>
struct ScaledRows {
  const T* source;
  std::int64_t source_stride;
  /// May be the source.
  T* target;
  std::int64_t target_stride;
  std::int64_t rows;
  std::int64_t classes;
  struct Sequence {
    Compute<T> factor;
    std::int64_t frames;
  };
  /// Of the first row. The others are the same frame of the next sequences, or else the next frames.
  const Sequence* sequence;
  std::int64_t frame;
  bool across_sequences;
  bool streams;
};

template <class T>
struct CtcLoops {
  using C = Compute<T>;

  int lanes;

  /// Makes each slot's exp(score - shift), where a frame's shift is its best slot's score, and their sums as
  /// in `RowTile`. Returns whether a score that is not far enough down for the floor got it by
  /// `kDeepestScore`.
  bool (*emit)(const ScoreTile<T>& tile, C* emissions, C* shifts, C* sums);
  /// Sets `vectors` of states to zero, but the blank at `position` to one.
  void (*start)(C* states, std::int64_t vectors, std::int64_t position);
  void (*forward)(const LatticeTile<C>& tile);
  /// The weight of all paths, from the forward states before `tile` and its own, backward, states after it.
  TotalWeight (*total)(const LatticeTile<C>& tile, const C* forward_states);
  /// Also makes a vector of posteriors for each of `slots`.
  void (*backward)(const LatticeTile<C>& tile, TotalWeight total, C* posteriors, int slots);

  /// For a tile with a slot for every class. Null `sums` leave the softmax out of the gradient.
  using WriteTile = void (*)(const C* emissions, const C* sums, const C* posteriors, C scale, T* grad,
                             std::int64_t grad_stride, std::int64_t ahead, int frames, int classes);
  WriteTile write_tile;

  /// The route of ratios, which doubles do not have. Like `emit` with the blank's score as the shift; false
  /// if a score is out of range.
  bool (*emit_ratios)(const ScoreTile<T>& tile, int blank_slot, C* emissions, C* shifts, C* sums);
  const RatioLoops& (*ratio_lattice)(std::int64_t labels);
  WriteTile write_ratio_tile;

  RowLoops<T> rows_by_maximum;
  /// Only for the route of ratios.
  RowLoops<T> rows_by_blank;
  RowLoops<T> plain_rows;
  /// These two take the terms that `measure` has kept.
  void (*emit_kept_ratios)(const RowTile<T>& tile, C* emissions);
  void (*finish_rows)(const RowTile<T>& tile);
  /// Must follow the last row that goes past the cache.
  void (*write_late)(const LateRow<T>& late, const C* terms, std::int64_t classes);

  void (*scale_rows)(const ScaledRows<T>& job);
  /// Whether a row has no NaN or +inf, and a finite score if it needs one.
  bool (*is_sound)(const T* scores, std::int64_t classes, bool needs_finite);
  double (*value_of)(const T* score);
};

/// Converts to the loops of each type.
struct CtcLoopSet : CtcLoops<Float16>, CtcLoops<BFloat16>, CtcLoops<float>, CtcLoops<double> {};

}  // namespace sternway::cpu
