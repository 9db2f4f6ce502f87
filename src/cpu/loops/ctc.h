#pragma once

// CTC's vector loops; kernels/ctc_rules.h has the recursion. They work on tiles of as many frames as a vector
// has lanes. By class, a tile has its frames in the lanes; in the lattice, positions are in the lanes. A
// transpose in registers turns one into the other, so nothing is gathered or scattered element by element.
//
// A weight takes two vectors, of mantissas and of integer exponents, and the states of a vector of positions
// take four. The classes that a sequence needs are numbered as slots: all of them if they are few, or else
// its own.
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

/// Float's exp cannot be trusted with a score this far below its frame's best, so it gets the floor.
inline constexpr double kDeepestScore = -0x1p20;

template <class T>
struct ScoreTile {
  const T* rows;
  std::int64_t row_stride;
  int frames;
  std::int64_t classes;
  /// Null when every class has the slot of its own number.
  const std::int32_t* class_of_slot;
  int slots;
};

template <class C>
struct LatticeTile {
  /// A weight per slot.
  const C* emissions;
  int blank_slot;
  const std::int32_t* slot_of_position;
  /// Per position, all bits set if a path may come straight from the label before it.
  const C* skips;
  C* states;
  int frames;
  /// The vectors of positions that can be reached and can still finish.
  std::int64_t first;
  std::int64_t last;
  /// [frames, last - first] weights: the forward label states. The forward loop takes null for "not needed".
  C* kept;
  /// [last - first, lanes] weights of working space.
  C* work;
};

/// mantissa * 2^exponent
struct TotalWeight {
  double mantissa;
  std::int64_t exponent;
};

/// A gradient row that is still to be written: `factor` times what `ScoreRow::work` holds.
template <class T>
struct LateRow {
  T* grad = nullptr;
  Compute<T> factor = 0;
};

/// One frame of a large alphabet.
template <class T>
struct ScoreRow {
  const T* scores;
  /// The row that comes next, for prefetching.
  const T* next;
  std::int64_t classes;
  /// Null for the loss alone; the rest is only for the gradient.
  T* grad = nullptr;
  Compute<T> scale = 0;
  const std::int32_t* class_of_slot = nullptr;
  int slots = 0;
  /// This frame's lane of the first slot's vector.
  const Compute<T>* posteriors = nullptr;
  /// Room for the row and a vector more.
  Compute<T>* work = nullptr;
  /// If given, `softmax_row` leaves its row here, and writes the one that it finds past the cache as it
  /// computes.
  LateRow<T>* late = nullptr;
};

/// sum is that of exp(score - max): NaN if the row has NaN or +inf, and 0 if it is all -inf.
struct RowNorm {
  double max;
  double sum;
};

template <class T>
struct CtcLoops {
  using C = Compute<T>;

  int lanes;

  /// Makes each slot's exp(score - shift), where a frame's shift is its best slot's score, and their sums as
  /// in `RowNorm`. Returns whether a score that is not far enough down for the floor got it by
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
  void (*write_tile)(const C* emissions, const C* sums, const C* posteriors, C scale, T* grad,
                     std::int64_t grad_stride, int frames, int classes);
  /// The gradient is scale * (softmax - posterior).
  RowNorm (*softmax_row)(const ScoreRow<T>& row);
  /// The gradient is scale * -posterior; the sum is NaN or 1.
  RowNorm (*plain_row)(const ScoreRow<T>& row);

  void (*scale_row)(const T* source, T* target, std::int64_t count, C factor);
  void (*write_late)(const LateRow<T>& late, const C* work, std::int64_t classes);
  double (*value_of)(const T* score);
};

/// Converts to the loops of each type.
struct CtcLoopSet : CtcLoops<Float16>, CtcLoops<BFloat16>, CtcLoops<float>, CtcLoops<double> {};

}  // namespace sternway::cpu
