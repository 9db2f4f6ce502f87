#pragma once

// What a sequence needs of its classes besides the target's: the softmax's normaliser, and the rest of each
// gradient row. loops/rows.h has the arithmetic.
#include <atomic>
#include <utility>

#include "cpu/ctc/sequence.h"
#include "cpu/ctc/workspace.h"
#include "cpu/parallel.h"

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

/// For a workspace without `all_classes`. Each step returns false if the scores are out of range.
///
/// Rows are taken along with the lattice's tiles. If the sequence has a team, that shares them out before and
/// after the lattice instead, with the same arithmetic.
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
    tile_.to_next_scores = memory_.target_fills_rows ? in_.to_next_scores : 0;
    tile_.classes = in_.classes;
    tile_.blank = blank;
    tile_.class_of_slot = memory_.class_of_slot;
    tile_.terms = memory_.terms;
    tile_.terms_stride = memory_.keeps_rows ? memory_.row_size : 0;
    tile_.scale = static_cast<C>(in_.scale);
    begin(tile_, late_);
  }

  WholeRows(const WholeRows&) = delete;
  WholeRows& operator=(const WholeRows&) = delete;
  ~WholeRows() { flush(tile_); }

  /// Whether rows are read on the way forward, or left to the gradient.
  bool go_first() const { return in_.grad == nullptr || memory_.keeps_rows; }

  bool before_lattice() const {
    return !memory_.shares_rows || !go_first() ||
           share_out(true, [&](const RowTile<T>& tile) { return rows_.measure(tile); });
  }
  bool on_way_forward(int64_t frame) {
    return memory_.shares_rows || !go_first() || rows_.measure(tile_at(frame));
  }
  bool on_way_back(int64_t frame) { return memory_.shares_rows || write(tile_at(frame)); }
  bool after_lattice() const {
    return !memory_.shares_rows || share_out(false, [&](const RowTile<T>& tile) { return write(tile); });
  }

  const RowTile<T>& tile_at(int64_t frame) { return move_to(frame, tile_); }

 private:
  const RowTile<T>& move_to(int64_t frame, RowTile<T>& tile) const {
    tile.scores = in_.scores + frame * in_.score_stride;
    tile.grad = in_.grad != nullptr ? in_.grad + frame * in_.grad_stride : nullptr;
    tile.frames = static_cast<int>(std::min<int64_t>(loops_.lanes, in_.frames - frame));
    if (memory_.keeps_rows) tile.terms = memory_.terms + frame * memory_.row_size;
    tile.shifts = memory_.row_shifts + frame;
    tile.sums = memory_.row_sums + frame;
    tile.totals = memory_.row_totals + frame;
    tile.posteriors = memory_.posteriors_at(frame, tile.slots);
    return tile;
  }

  bool write(const RowTile<T>& tile) const {
    if (!memory_.keeps_rows) return rows_.write(tile);
    loops_.finish_rows(tile);
    return true;
  }

  void begin(RowTile<T>& tile, LateRow<T>& late) const {
    tile.late = in_.streams ? &late : nullptr;
    if (in_.streams) std::fill_n(tile.terms, in_.classes, C{0});
  }

  void flush(const RowTile<T>& tile) const {
    if (tile.late != nullptr) loops_.write_late(*tile.late, tile.terms, in_.classes);
  }

  /// Runs of tiles, each taken in the direction in which it prefetches.
  template <class Step>
  bool share_out(bool forward, const Step& step) const {
    constexpr int64_t kRunElements = 32 << 10;
    const int64_t lanes = loops_.lanes;
    const int64_t run = round_up(ceil_div(kRunElements, in_.classes), lanes);
    const bool needs_row = memory_.terms != nullptr && !memory_.keeps_rows;
    const Work work{ceil_div(in_.frames, run), nanoseconds_for_rows(run, in_.classes),
                    needs_row ? memory_.row_size * int64_t{sizeof(C)} : 0, true};
    std::atomic<bool> sound = true;
    parallel_for(*in_.team, work, [&](int64_t item, std::byte* scratch) {
      LateRow<T> late;
      RowTile<T> tile = tile_;
      if (needs_row) tile.terms = reinterpret_cast<C*>(scratch);
      begin(tile, late);
      const int64_t tiles = ceil_div(std::min(run, in_.frames - item * run), lanes);
      for (int64_t i = 0; i < tiles; ++i) {
        if (!step(move_to(item * run + (forward ? i : tiles - 1 - i) * lanes, tile))) sound = false;
      }
      flush(tile);
    });
    return sound;
  }

  const CtcLoops<T>& loops_;
  const RowLoops<T>& rows_;
  const CtcSequence<T>& in_;
  const CtcWorkspace<C>& memory_;
  RowTile<T> tile_;
  LateRow<T> late_;
};

}  // namespace sternway::cpu
