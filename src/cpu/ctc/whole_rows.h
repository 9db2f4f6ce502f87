#pragma once

// Schedules the work on a large alphabet's whole rows, of which the lattice sees only the target's classes:
// the softmax's sums, and the gradient. loops/rows.h has the arithmetic, and loops/table.h the terms.
//
//                         forward pass                    backward pass
//     loss alone          sum
//     exps are kept       sum, and keep the exps          write from the exps
//     otherwise                                           sum and write
//
// Each tile's rows are taken along with its part of the lattice. With `shares_rows`, several threads take
// them before the forward pass and after the backward pass instead, with the same arithmetic.
#include <atomic>

#include "cpu/ctc/workspace.h"
#include "cpu/parallel.h"

namespace sternway::cpu {

/// Each `before_` and `after_` call does the work that is due then, and is false for a score out of range.
template <class T>
class WholeRows {
  using C = Compute<T>;

 public:
  WholeRows(const RowLoops<T>& rows, const CtcWorkspace<T>& memory)
      : rows_(rows),
        in_(memory.in),
        memory_(memory),
        tile_{.classes = in_.classes,
              .blank = memory.class_of_slot[memory.lattice.blank_slot],
              .slots = memory.lattice.slots,
              .class_of_slot = memory.class_of_slot,
              .score_stride = in_.score_stride,
              .grad_stride = in_.grad_stride,
              .scores_ahead = ahead(in_.score_stride * (are_summed_first() ? 1 : -1), in_.to_next_scores),
              .grad_ahead = ahead(-in_.grad_stride, in_.to_next_grad),
              .to_next_scores = memory.target_is_dense ? in_.to_next_scores : 0,
              .grad_scale = static_cast<C>(in_.grad_scale),
              .exps = memory.exps,
              .exps_stride = memory.keeps_exps ? memory.exps_stride : 0} {
    start_streaming(tile_, pending_);
  }

  WholeRows(const WholeRows&) = delete;
  WholeRows& operator=(const WholeRows&) = delete;
  ~WholeRows() {
    if (in_.streams) memory_.table.write_pending(tile_);
  }

  /// Whether the sums belong to the forward pass.
  bool are_summed_first() const { return in_.grad == nullptr || memory_.keeps_exps; }

  bool before_forward_pass() const { return !memory_.shares_rows || !are_summed_first() || share_out(true); }
  bool before_forward_tile(int64_t frame) {
    return memory_.shares_rows || !are_summed_first() || rows_.sum(move_to(frame, tile_));
  }
  bool after_backward_tile(int64_t frame) {
    return memory_.shares_rows || rows_.write(move_to(frame, tile_));
  }
  bool after_backward_pass() const { return !memory_.shares_rows || share_out(false); }

 private:
  /// The prefetch distance. One wide row takes long enough to hide the wait for the next.
  int64_t ahead(int64_t stride, int64_t to_next_sequence) const {
    return in_.classes * sizeof(T) >= 2048 ? stride : in_.ahead(memory_.lanes, stride, to_next_sequence);
  }

  const RowTile<T>& move_to(int64_t frame, RowTile<T>& tile) const {
    tile.frames = static_cast<int>(std::min<int64_t>(memory_.lanes, in_.frames - frame));
    tile.scores = in_.scores + frame * in_.score_stride;
    tile.grad = in_.grad != nullptr ? in_.grad + frame * in_.grad_stride : nullptr;
    tile.posteriors = memory_.posteriors_at(frame);
    tile.shifts = memory_.row_shifts + frame;
    tile.sums = memory_.row_sums + frame;
    tile.exp_sums = memory_.exp_sums + frame;
    if (memory_.keeps_exps) tile.exps = memory_.exps + frame * memory_.exps_stride;
    return tile;
  }

  /// A streamed gradient needs a place for its pending row, and from log-probabilities a row of zeros.
  void start_streaming(RowTile<T>& tile, PendingRow<T>& pending) const {
    if (!in_.streams) return;
    tile.pending = &pending;
    std::fill_n(tile.exps, in_.classes, C{0});
  }

  /// Sums all rows (`forward`) or writes them. Each thread takes runs of tiles, in the order of the prefetch.
  bool share_out(bool forward) const {
    constexpr int64_t kRunElements = 32 << 10;
    const int64_t run = round_up(ceil_div(kRunElements, in_.classes), memory_.lanes);
    const bool needs_own_exps = memory_.has_exps && !memory_.keeps_exps;
    const Work work{.items = ceil_div(in_.frames, run),
                    .nanoseconds_each = nanoseconds_for_rows(run, in_.classes),
                    .scratch_bytes = needs_own_exps ? memory_.exps_stride * int64_t{sizeof(C)} : 0,
                    .flush_subnormals = true};
    std::atomic<bool> in_range = true;
    parallel_for(*in_.row_threads, work, [&](int64_t item, std::byte* scratch) {
      PendingRow<T> pending;
      RowTile<T> tile = tile_;
      if (needs_own_exps) tile.exps = reinterpret_cast<C*>(scratch);
      start_streaming(tile, pending);
      const int64_t tiles = ceil_div(std::min(run, in_.frames - item * run), memory_.lanes);
      for (int64_t i = 0; i < tiles; ++i) {
        const int64_t frame = item * run + (forward ? i : tiles - 1 - i) * memory_.lanes;
        if (!(forward ? rows_.sum : rows_.write)(move_to(frame, tile))) in_range = false;
      }
      if (in_.streams) memory_.table.write_pending(tile);
    });
    return in_range;
  }

  const RowLoops<T>& rows_;
  const CtcSequence<T>& in_;
  const CtcWorkspace<T>& memory_;
  RowTile<T> tile_;
  PendingRow<T> pending_;
};

}  // namespace sternway::cpu
