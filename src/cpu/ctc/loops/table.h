#pragma once

// The interface of CTC's vector loops, and the terms that all of cpu/ctc uses. `T` is the type of the scores
// and `C` the type that they are computed in. rules/ctc/recursion.h has the recursion.
//
//   position  A blank state and the label state after it. L labels make L + 1 positions.
//   slot      The index of a class among those that the lattice reads: the whole alphabet if that is small,
//             or else the blank and the target's distinct labels.
//   tile      As many consecutive frames as a vector has lanes. A call of a loop takes one tile.
//   block     The consecutive positions that a recursion takes at once.
//   segment   The consecutive tiles whose alpha and emissions are saved for the backward pass at one time.
//   route     A number format for the lattice: ratios to the blank (ratios.h), mantissas and exponents
//             (exponents.h), or exact weights (../exact.h). ../sequence.cpp chooses.
//
// One tile, with four lanes. Brackets are vectors, and each arrow is a transpose in registers:
//
//    scores, gradient                 emissions, posteriors                 alpha, beta
//        classes                              frames                         positions
//   t0 [c0 c1 c2 c3] ...  -- emit -->  slot 0 [t0 t1 t2 t3]  -- gather -->  t0 [u0 u1 u2 u3] ...
//   t1 [c0 c1 c2 c3] ...               slot 1 [t0 t1 t2 t3]                 t1 [u0 u1 u2 u3] ...
//   ...                   <- write --  ...                   <- scatter --  ...
//
// The gradient is grad_scale * (softmax - posterior), or from log-probabilities grad_scale * -posterior.
// A field named `ahead` is the distance, in elements, from a row to the one that is prefetched meanwhile.
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

/// The ratio route gives up if a class is this many times as likely as the blank, or the blank as a label.
inline constexpr float kLargestRatio = 0x1p90F;

/// The exponent route takes a score this far below its frame's best for -inf, as float's exp would be wrong.
inline constexpr double kDeepestScore = -0x1p20;

/// The exponent route measures the total weight afresh every so many frames of the backward pass. Dividing by
/// the last frame's total throughout would let rounding drift to 1e-5 over 20,000 frames.
inline constexpr std::int64_t kFramesPerAnchor = 64;

/// One sequence's lattice.
struct LatticeShape {
  std::int64_t frames;
  std::int64_t labels;
  int slots;
  int blank_slot;
  /// The slot of each position's label, padded with the blank's to a multiple of two vectors.
  const std::int32_t* slot_of_position;
  /// The length of a segment, which is a multiple of `kFramesPerAnchor`; 0 for the loss alone.
  std::int64_t saved_frames;
};

struct Tile {
  std::int64_t first_frame;
  int frames;
  /// How many frames into its segment it starts.
  std::int64_t offset;
  /// Whether the backward pass will read what the forward pass makes of it.
  bool saved;
};

/// The weight of all paths, as mantissa * 2^exponent.
struct TotalWeight {
  double mantissa;
  std::int64_t exponent;
};

/// A finite score below this is a mask, such as -1e9.
inline constexpr double kHighestMask = kDeepestScore / 2;

/// Moves masks into the exponent route's range: a mask becomes (mask - from) + to. See ../masks.h.
struct MaskShift {
  double from;
  double to;
};

/// The scores that a tile's emissions are made from.
template <class T>
struct ScoreTile {
  const T* rows;
  std::int64_t stride;
  std::int64_t ahead;
  /// Null when every class has the slot of its own number.
  const std::int32_t* class_of_slot;
  /// If not null, the ratio route takes the tile's kept `RowTile::exps`, and leaves the outputs below alone.
  const Compute<T>* exps;
  std::int64_t exps_stride;
  /// If not null, the exponent route applies it to the scores, though `shifts` are as they were.
  const MaskShift* mask_shift;
  /// Out, by frame: the score that the emissions are relative to, and their sum over the slots.
  Compute<T>* shifts;
  Compute<T>* sums;
};

/// A tile's gradient, when every class has a slot.
template <class T>
struct GradTile {
  T* rows;
  std::int64_t stride;
  std::int64_t ahead;
  /// As `emit` left them, or null for log-probabilities.
  const Compute<T>* sums;
  const Compute<T>* posteriors;
  Compute<T> grad_scale;
};

/// A streamed gradient row that is still to be written, as `factor` times `RowTile::exps`.
template <class T>
struct PendingRow {
  T* grad = nullptr;
  Compute<T> factor = 0;
};

/// A tile's whole rows of a large alphabet, in which only the target's classes have slots.
template <class T>
struct RowTile {
  using C = Compute<T>;

  std::int64_t classes;
  std::int64_t blank;
  int slots;
  const std::int32_t* class_of_slot;
  std::int64_t score_stride;
  std::int64_t grad_stride;
  std::int64_t scores_ahead;
  std::int64_t grad_ahead;
  /// A streamed row also prefetches this far on, in the next sequence, whose `emit` then hits the cache.
  std::int64_t to_next_scores;
  C grad_scale;
  /// Rows of exp(score - shift), each times a constant that cancels; null if no gradient needs them. With a
  /// stride of 0 all frames use one row in turn. A streamed gradient of log-probabilities is built there too.
  C* exps;
  std::int64_t exps_stride;
  /// Null unless the gradient is streamed past the cache. A row then goes out while the next is computed.
  PendingRow<T>* pending = nullptr;

  int frames = 0;
  const T* scores = nullptr;
  /// Null for the loss alone.
  T* grad = nullptr;
  const C* posteriors = nullptr;
  /// Out, by frame: the shift, the sum of exp(score - shift), and the sum of `exps`. A sum is NaN if the row
  /// has NaN or +inf. Otherwise it is 1 for log-probabilities, and 0 for logits that are all -inf.
  C* shifts = nullptr;
  C* sums = nullptr;
  C* exp_sums = nullptr;
};

/// One sequence's alpha, beta and emissions on one route; routes.h implements it for each instruction set.
/// A step that returns false has met a number beyond the route's range.
template <class T>
class Route {
 public:
  /// Makes the tile's emissions, exp(score - shift).
  virtual bool emit(const Tile& tile, const ScoreTile<T>& scores) = 0;
  /// Advances alpha over the tile. A segment that was not saved may be taken again, saved, on the way back.
  virtual bool forward(const Tile& tile) = 0;
  /// Sets beta for the last frame, and returns the weight of all paths.
  virtual TotalWeight start_backward() = 0;
  /// Takes beta back over the tile, and writes its posteriors, [slots, lanes]. Tiles come last to first.
  virtual bool backward(const Tile& tile, Compute<T>* posteriors) = 0;
  virtual void write_gradient(const Tile& tile, const GradTile<T>& grad) = 0;

 protected:
  /// Not inline, since loop files call it.
  Route();
};

/// The work on a `RowTile`. Both return false if a score is beyond their range.
template <class T>
struct RowLoops {
  /// Finds the shifts and sums, and keeps `exps` if there is room for them.
  bool (*sum)(const RowTile<T>& tile);
  /// Writes the gradient, from `exps` if `sum` has kept them. Otherwise it also does the work of `sum`.
  bool (*write)(const RowTile<T>& tile);
};

/// Rows of a gradient that are each multiplied by their sequence's factor, or zeroed if they are padding.
template <class T>
struct ScaledRows {
  struct Sequence {
    Compute<T> factor;
    std::int64_t frames;
  };

  const T* source;
  std::int64_t source_stride;
  /// May be the source.
  T* target;
  std::int64_t target_stride;
  std::int64_t rows;
  std::int64_t classes;
  /// Of the first row. The others are the same frame of the next sequences, or else the next frames.
  const Sequence* sequence;
  std::int64_t frame;
  bool across_sequences;
  bool streams;
};

template <class T>
struct CtcLoops {
  int lanes;
  /// The memory that either route needs.
  std::int64_t (*route_bytes)(const LatticeShape& shape);
  /// These build a route at `memory`, with alpha before the first frame. It refers to `shape` and needs no
  /// destructor. Doubles have no ratio route, and so no `rows_by_blank`.
  Route<T>* (*start_ratios)(const LatticeShape& shape, std::uintptr_t memory);
  Route<T>* (*start_exponents)(const LatticeShape& shape, std::uintptr_t memory);

  /// For logits, shifted by the blank's score or by the row's maximum, and for log-probabilities.
  RowLoops<T> rows_by_blank;
  RowLoops<T> rows_by_maximum;
  RowLoops<T> log_prob_rows;
  /// Writes the last row of a streamed gradient.
  void (*write_pending)(const RowTile<T>& tile);

  void (*scale_rows)(const ScaledRows<T>& job);
  /// Whether a row has no NaN or +inf, and a finite score if it needs one.
  bool (*is_valid_row)(const T* scores, std::int64_t classes, bool needs_finite);
  double (*to_double)(const T* score);
};

/// Converts to the loops of each type.
struct CtcLoopSet : CtcLoops<Float16>, CtcLoops<BFloat16>, CtcLoops<float>, CtcLoops<double> {};

}  // namespace sternway::cpu
