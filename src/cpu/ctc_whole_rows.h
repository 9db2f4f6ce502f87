#pragma once

// What a sequence needs of its classes besides the target's: the softmax's normaliser, and the rest of each
// gradient row. loops/ctc_rows.h has the arithmetic.
#include <utility>

#include "cpu/ctc_sequence.h"
#include "cpu/ctc_workspace.h"

namespace sternway::cpu {

/// How far on the rows to prefetch lie for a loop that goes by `stride`: two tiles, unless that would miss
/// much of a short sequence.
inline int64_t tiles_ahead(int64_t frames, int64_t lanes, int64_t stride, int64_t to_next_sequence) {
  return frames <= 8 * lanes ? to_next_sequence : 2 * lanes * stride;
}

/// The logarithm of the product of `sums`, each below 2^100, with few calls of log. NaN if one is 0 or NaN.
template <class C>
double log_of_product(const C* sums, int64_t count) {
  double logarithm = 0;
  double product = 1;
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    product *= (double{sums[i]} * sums[i + 1]) * (double{sums[i + 2]} * sums[i + 3]);
    if (product > 0x1p600) logarithm += std::log(std::exchange(product, 1));
  }
  for (; i < count; ++i) product *= sums[i];
  return product > 0 ? logarithm + std::log(product) : NAN;
}

/// For a workspace without `all_classes`.
template <class T>
class WholeRows {
 public:
  using C = Compute<T>;

  WholeRows(const CtcLoops<T>& loops, const RowLoops<T>& rows, const CtcSequence<T>& sequence,
            const CtcWorkspace<C>& memory, int slots, int64_t blank)
      : loops_(loops), rows_(rows), in_(sequence), memory_(memory) {
    // One wide row takes long enough to hide the wait for the next.
    const auto ahead = [&](int64_t stride, int64_t to_next_sequence) {
      const bool wide = in_.classes * int64_t{sizeof(T)} >= 2048;
      return wide ? stride : tiles_ahead(in_.frames, loops_.lanes, stride, to_next_sequence);
    };
    tile_.score_stride = in_.score_stride;
    tile_.grad_stride = in_.grad_stride;
    tile_.scores_ahead = ahead(go_first() ? in_.score_stride : -in_.score_stride, in_.to_next_scores);
    tile_.grad_ahead = ahead(-in_.grad_stride, in_.to_next_grad);
    tile_.slots = slots;
    tile_.classes = in_.classes;
    tile_.blank = blank;
    tile_.class_of_slot = memory_.class_of_slot;
    tile_.terms_stride = memory_.keeps_rows ? memory_.row_size : 0;
    tile_.posteriors = memory_.posteriors;
    tile_.scale = static_cast<C>(in_.scale);
    tile_.late = in_.streams && memory_.terms != nullptr ? &late_ : nullptr;
  }

  WholeRows(const WholeRows&) = delete;
  WholeRows& operator=(const WholeRows&) = delete;

  ~WholeRows() {
    if (tile_.late != nullptr) loops_.write_late(late_, memory_.terms, in_.classes);
  }

  /// Whether rows are read on the way forward, or left to the gradient.
  bool go_first() const { return in_.grad == nullptr || memory_.keeps_rows; }

  /// These two return false if the scores are out of range.
  bool measure(int64_t frame) { return !go_first() || rows_.measure(tile_at(frame)); }
  bool write(int64_t frame) {
    if (!memory_.keeps_rows) return rows_.write(tile_at(frame));
    loops_.finish_rows(tile_at(frame));
    return true;
  }

  const RowTile<T>& tile_at(int64_t frame) {
    tile_.scores = in_.scores + frame * in_.score_stride;
    tile_.grad = in_.grad != nullptr ? in_.grad + frame * in_.grad_stride : nullptr;
    tile_.frames = static_cast<int>(std::min<int64_t>(loops_.lanes, in_.frames - frame));
    tile_.terms = memory_.keeps_rows ? memory_.terms + frame * memory_.row_size : memory_.terms;
    tile_.shifts = memory_.row_shifts + frame;
    tile_.sums = memory_.row_sums + frame;
    tile_.totals = memory_.row_totals + frame;
    return tile_;
  }

 private:
  const CtcLoops<T>& loops_;
  const RowLoops<T>& rows_;
  const CtcSequence<T>& in_;
  const CtcWorkspace<C>& memory_;
  RowTile<T> tile_;
  LateRow<T> late_;
};

}  // namespace sternway::cpu
