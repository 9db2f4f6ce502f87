#pragma once

// The steps "emit" and "write" of the diagram in table.h, between rows of classes and vectors by slot.
#include "cpu/ctc/loops/emissions.h"
#include "cpu/simd/transpose.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Pointers to a tile's rows, one for each lane. Lanes past the last frame repeat its row.
template <class Element>
class FrameRows {
 public:
  using T = std::remove_const_t<Element>;
  static constexpr int kWidth = kLanesFor<T>;

  STERNWAY_INLINE FrameRows(Element* row, int64_t stride, int frames) {
    STERNWAY_UNROLL
    for (int f = 0; f < kWidth; ++f) {
      rows_[f] = row;
      if (f + 1 < frames) row += stride;
      // Or GCC would work the addresses out in a vector, with emulated multiplications.
      asm("" : "+r"(row));
    }
  }

  STERNWAY_INLINE Element* operator[](int frame) const { return rows_[frame]; }

  /// Gathers element `at` of each row.
  STERNWAY_INLINE VectorFor<T> column(int64_t at) const {
    const auto gather = [&]<int... F>(std::integer_sequence<int, F...>) __attribute__((always_inline)) {
      return widen<T>(Stored<T>{load_bits<Lane<Stored<T>>>(rows_[F] + at)...});
    };
    return gather(std::make_integer_sequence<int, kWidth>());
  }

  STERNWAY_INLINE void prefetch_column(int64_t at) const {
    asm("" : "+r"(at));  // or GCC would keep a second address for each row
    STERNWAY_UNROLL
    for (Element* const row : rows_) prefetch(row, at);
  }

 private:
  Element* rows_[kWidth];
};

template <class T>
struct Tiles {
  using C = Compute<T>;
  using W = Weights<C>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  /// Where a slot's scores wait to become its emissions.
  STERNWAY_INLINE static V& scores_in(V& slot) { return slot; }
  STERNWAY_INLINE static V& scores_in(W& slot) { return slot.mantissa; }
  /// A slot's emissions as plain numbers.
  STERNWAY_INLINE static V value_of(V slot) { return slot; }
  STERNWAY_INLINE static V value_of(const W& slot) { return slot.in_units_of(IntsOf<V>{}); }

  /// Calls `visit(first)` for each vector of classes, and prefetches. The last overlaps the one before.
  template <class Rows, class Visit>
  STERNWAY_INLINE static void for_squares(const Rows& rows, int64_t classes, int64_t ahead,
                                          const Visit& visit) {
    rows.prefetch_column(ahead + classes - 1);
    for (int64_t next = 0; next < classes; next += kWidth) {
      if (next % kLineElements == 0) rows.prefetch_column(ahead + next);
      visit(min(next, classes - kWidth));
    }
  }

  /// Transposes whole rows into slots, a square of lanes by lanes at a time.
  template <class Slot>
  [[gnu::noinline]] static void load_all_classes(const ScoreTile<T>& tile, int frames, int classes,
                                                 Slot* slots) {
    const FrameRows rows(tile.rows, tile.stride, frames);
    V square[kWidth];
    if (classes < kWidth) {
      rows.prefetch_column(tile.ahead);
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) square[f] = load_partial(rows[f], classes);
      transpose(square);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        if (i < classes) scores_in(slots[i]) = square[i];
      }
      return;
    }
    for_squares(
        rows, classes, tile.ahead, [&](int64_t first) __attribute__((always_inline)) {
          STERNWAY_UNROLL
          for (int f = 0; f < kWidth; ++f) square[f] = load(rows[f] + first);
          transpose(square);
          STERNWAY_UNROLL
          for (int i = 0; i < kWidth; ++i) scores_in(slots[first + i]) = square[i];
        });
  }

  /// Gathers the column of each slot's class.
  template <class Slot>
  [[gnu::noinline]] static void load_target_classes(const ScoreTile<T>& given, int frames, int count,
                                                    Slot* slots) {
    const ScoreTile<T> tile = given;
    const FrameRows rows(tile.rows, tile.stride, frames);
    for (int slot = 0; slot < count; ++slot) {
      const int64_t at = tile.class_of_slot[slot];
      if (tile.ahead != 0) rows.prefetch_column(at + tile.ahead);
      scores_in(slots[slot]) = rows.column(at);
    }
  }

  /// Makes either route's emissions, as `Route::emit` does.
  template <class Slot>
  STERNWAY_INLINE static bool emit(const ScoreTile<T>& tile, int frames, const LatticeShape& shape,
                                   Slot* slots) {
    if constexpr (std::is_same_v<Slot, V>) {
      if (tile.exps != nullptr) return ratios_from_exps(tile, frames, shape, slots);
    }
    const auto load_scores =
        tile.class_of_slot == nullptr ? load_all_classes<Slot> : load_target_classes<Slot>;
    load_scores(tile, frames, shape.slots, slots);
    if constexpr (std::is_same_v<Slot, W>) {
      return exponentiate_slots(slots, shape.slots, tile.mask_shift, tile.shifts, tile.sums);
    } else {
      return take_ratios(slots, shape.slots, shape.blank_slot, tile.shifts, tile.sums);
    }
  }

  /// Makes ratios by dividing each slot's column of `exps` by the blank's. Their range is already checked.
  [[gnu::noinline]] static bool ratios_from_exps(const ScoreTile<T>& tile, int frames,
                                                 const LatticeShape& shape, V* slots) {
    const FrameRows rows(tile.exps, tile.exps_stride, frames);
    const std::int32_t* const classes = tile.class_of_slot;
    const V blank = rows.column(classes[shape.blank_slot]);
    for (int i = 0, count = shape.slots; i < count; ++i) slots[i] = rows.column(classes[i]) / blank;
    return true;
  }

  /// Writes (emission / sum - posterior) * grad_scale for every class, transposed back into rows.
  template <class Slot>
  [[gnu::noinline]] static void write_gradient(const GradTile<T>& given, int frames, int classes,
                                               const Slot* emissions) {
    const GradTile<T> tile = given;
    const FrameRows rows(tile.rows, tile.stride, frames);
    const V normaliser = tile.sums != nullptr ? 1 / load(tile.sums) : V{};
    const auto gradient = [&](int64_t slot) {
      const V posterior = load(tile.posteriors + slot * kWidth);
      return fma(value_of(emissions[slot]), normaliser, -posterior) * tile.grad_scale;
    };
    if (classes < kWidth) {
      V square[kWidth];
      rows.prefetch_column(tile.ahead);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = i < classes ? gradient(i) : V{};
      transpose(square);
      for (int f = 0; f < frames; ++f) store_partial(tile.rows + f * tile.stride, square[f], classes);
      return;
    }
    for_squares(
        rows, classes, tile.ahead, [&](int64_t first) __attribute__((always_inline)) {
          V results[kWidth];
          STERNWAY_UNROLL
          for (int i = 0; i < kWidth; ++i) results[i] = gradient(first + i);
          transpose(results);
          // Lanes past the last frame share its row, so it is written after them.
          STERNWAY_UNROLL
          for (int f = kWidth - 1; f >= 0; --f) store_result(rows[f] + first, results[f]);
        });
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
