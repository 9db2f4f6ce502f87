#pragma once

// The entry point for one sequence's CTC loss and gradient; loops/table.h defines the terms.
#include <algorithm>
#include <cstddef>
#include <cstring>

#include "base/interrupt.h"
#include "cpu/ctc/loops/table.h"
#include "rules/ctc/recursion.h"
#include "rules/sequences.h"
#include "sternway/context.h"

namespace sternway::cpu {

/// Rough times of a sequence's two kinds of work: on its rows of scores, and on alpha and beta.
constexpr int64_t nanoseconds_for_rows(int64_t frames, int64_t classes) { return frames * classes / 2; }
constexpr int64_t nanoseconds_for_lattice(int64_t frames, int64_t labels) {
  return frames * (30 + 2 * std::min(labels, frames));
}

/// Whether the exponent route's total is well above the floor that stands for zero (rules/weights.h). If a
/// finite score was taken for -inf, it must also be above all that such a score could have added.
inline bool is_trustworthy(TotalWeight total, int64_t frames, bool met_deep_score) {
  const auto margin = static_cast<int64_t>(met_deep_score ? kDeepestScore * kLog2E - kEmissionFloor : 0);
  return clears_floors(total.exponent - margin, frames);
}

/// Element `index` of a 1-D view, or the only one of a 0-D view.
template <class C>
C& per_sequence(const View& view, int64_t index) {
  return view.data<C>()[view.rank() == 0 ? 0 : index * view.strides[0]];
}

/// One sequence of a CTC call. A row is the classes of one frame, which are contiguous.
template <class T>
struct CtcSequence {
  int64_t scratch_bytes(const CtcOptions& options) const;

  /// Returns the loss before `zero_infinity`, and writes the gradient of the frames.
  double solve(const CtcOptions& options, std::byte* scratch) const;

  /// Whether there is a frame for each label, and for a blank between each two equal ones.
  bool target_fits() const {
    int64_t needed = label_count;
    for (int64_t u = 1; u < label_count; ++u) needed += labels[u] == labels[u - 1] ? 1 : 0;
    return needed <= frames;
  }

  /// Sets every byte of the gradient's rows from `begin` to `end`.
  void fill_gradient(int64_t begin, int64_t end, int byte) const {
    InterruptMeter interrupts;
    for (int64_t frame = begin; frame < end; ++frame) {
      interrupts.add(nanoseconds_for_rows(1, classes));
      std::memset(static_cast<void*>(grad + frame * grad_stride), byte, classes * sizeof(T));
    }
  }

  void clear_padding() const {
    if (grad != nullptr) fill_gradient(frames, padded_frames, 0);
  }

  /// The prefetch distance for a loop that moves by `stride` a frame: two tiles on. That would miss much of a
  /// short sequence, which prefetches the next sequence instead.
  int64_t ahead(int64_t lanes, int64_t stride, int64_t to_next_sequence) const {
    return frames <= 8 * lanes ? to_next_sequence : 2 * lanes * stride;
  }

  const T* scores;
  int64_t score_stride;
  /// Null for the loss alone.
  T* grad;
  int64_t grad_stride;
  /// From these scores and this gradient to those of the next sequence.
  int64_t to_next_scores;
  int64_t to_next_grad;
  int64_t frames;
  /// The gradient's rows, of which those past `frames` are zero.
  int64_t padded_frames;
  int64_t classes;
  Integers labels;
  int64_t label_count;
  double grad_scale;
  /// The gradient is written past the cache, since the whole of it would not fit.
  bool streams;
  /// If given, its threads share the rows of a large alphabet.
  const Context* row_threads = nullptr;
};

}  // namespace sternway::cpu
