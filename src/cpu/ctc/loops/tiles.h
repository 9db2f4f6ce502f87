#pragma once

// From scores to emissions, and from posteriors to the gradient, with a tile's frames in the lanes.
#include "cpu/ctc/loops/emissions.h"
#include "cpu/simd/transpose.h"

namespace sternway::cpu::STERNWAY_ISA {

/// The row of each lane of a tile. Lanes past the last frame repeat it.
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

  STERNWAY_INLINE VectorFor<T> column(int64_t at) const {
    return column(at, std::make_integer_sequence<int, kWidth>());
  }

  STERNWAY_INLINE void prefetch_column(int64_t at) const {
    asm("" : "+r"(at));  // or GCC would keep a second address for each row
    STERNWAY_UNROLL
    for (Element* const row : rows_) prefetch(row, at);
  }

 private:
  template <int... F>
  STERNWAY_INLINE VectorFor<T> column(int64_t at, std::integer_sequence<int, F...> /*frames*/) const {
    return widen<T>(Stored<T>{load_bits<Lane<Stored<T>>>(rows_[F] + at)...});
  }

  Element* rows_[kWidth];
};

template <class T>
struct Tiles {
  using C = Compute<T>;
  using W = Weights<C>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  /// A slot is a vector or a weight, and its scores go where it starts.
  template <class Slot>
  STERNWAY_INLINE static V& scores_in(Slot& slot) {
    return reinterpret_cast<V&>(slot);
  }
  STERNWAY_INLINE static V value_of(V slot) { return slot; }
  STERNWAY_INLINE static V value_of(const W& slot) { return slot.in_units_of(IntsOf<V>{}); }

  /// Calls `visit(first)` for each vector of classes, of which the last overlaps the one before, and asks for
  /// the rows that lie `ahead`.
  template <class Rows, class Visit>
  STERNWAY_INLINE static void for_squares(const Rows& rows, int64_t classes, int64_t ahead,
                                          const Visit& visit) {
    rows.prefetch_column(ahead + classes - 1);
    for (int64_t next = 0; next < classes; next += kWidth) {
      if (next % kLineElements == 0) rows.prefetch_column(ahead + next);
      visit(min(next, classes - kWidth));
    }
  }

  template <class Slot>
  static void load_all_classes(const ScoreTile<T>& tile, Slot* slots) {
    const FrameRows rows(tile.rows, tile.row_stride, tile.frames);
    const int classes = tile.slots;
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

  template <class Slot>
  static void load_own_classes(const ScoreTile<T>& given, Slot* slots) {
    const ScoreTile<T> tile = given;
    const FrameRows rows(tile.rows, tile.row_stride, tile.frames);
    for (int slot = 0; slot < tile.slots; ++slot) {
      const int64_t at = tile.class_of_slot[slot];
      if (tile.ahead != 0) rows.prefetch_column(at + tile.ahead);
      scores_in(slots[slot]) = rows.column(at);
    }
  }

  template <class Slot>
  STERNWAY_INLINE static void load_scores(const ScoreTile<T>& tile, Slot* slots) {
    (tile.class_of_slot == nullptr ? load_all_classes<Slot> : load_own_classes<Slot>)(tile, slots);
  }

  static bool emit(const ScoreTile<T>& tile, C* emissions, C* shifts, C* sums) {
    load_scores(tile, as_weights(emissions));
    return exponentiate_slots(as_weights(emissions), tile.slots, shifts, sums);
  }

  static bool emit_ratios(const ScoreTile<T>& tile, int blank_slot, float* emissions, float* shifts,
                          float* sums) {
    auto* const slots = reinterpret_cast<Floats*>(emissions);
    load_scores(tile, slots);
    return take_ratios(slots, tile.slots, blank_slot, shifts, sums);
  }

  template <class Slot>
  static void write_tile(const C* emissions, const C* sums, const C* posteriors, C scale, T* grad,
                         int64_t stride, int64_t ahead, int frames, int classes) {
    const FrameRows rows(grad, stride, frames);
    const V normaliser = sums != nullptr ? 1 / load(sums) : V{};
    const auto gradient = [&](int64_t slot) {
      const V probability = value_of(reinterpret_cast<const Slot*>(emissions)[slot]);
      return fma(probability, normaliser, -load(posteriors + slot * kWidth)) * scale;
    };
    if (classes < kWidth) {
      V square[kWidth];
      rows.prefetch_column(ahead);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = i < classes ? gradient(i) : V{};
      transpose(square);
      for (int f = 0; f < frames; ++f) store_partial(grad + f * stride, square[f], classes);
      return;
    }
    for_squares(
        rows, classes, ahead, [&](int64_t first) __attribute__((always_inline)) {
          V results[kWidth];
          STERNWAY_UNROLL
          for (int i = 0; i < kWidth; ++i) results[i] = gradient(first + i);
          transpose(results);
          // Lanes past the last frame are written to its row, before it is.
          STERNWAY_UNROLL
          for (int f = kWidth - 1; f >= 0; --f) store_result(rows[f] + first, results[f]);
        });
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
