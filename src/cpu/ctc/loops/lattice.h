#pragma once

// The forward and backward recursions over one tile.
#include "cpu/ctc/loops/table.h"
#include "cpu/simd/transpose.h"
#include "cpu/simd/weights.h"
#include "rules/ctc/recursion.h"

namespace sternway::cpu::STERNWAY_ISA {

template <class C>
struct Lattice {
  using W = Weights<C>;
  using V = Vector<C>;
  using I = IntsOf<V>;
  static constexpr int kWidth = kLanes<C>;

  struct States {
    W blank;
    W label;
  };

  static void start(C* memory, int64_t vectors, int64_t position) {
    auto* const states = reinterpret_cast<States*>(memory);
    for (int64_t v = 0; v < vectors; ++v) states[v] = {W::zero(), W::zero()};
    states[position / kWidth].blank.exponent[position % kWidth] = 0;
  }

  /// Fills `work` with each frame's emissions by position.
  STERNWAY_INLINE static void spread_emissions(const LatticeTile<C>& tile) {
    const int64_t count = tile.last - tile.first;
    const auto* const by_slot = reinterpret_cast<const V*>(tile.emissions);
    auto* const work = reinterpret_cast<V*>(tile.work);
    for (int64_t v = 0; v < count; ++v) {
      const std::int32_t* const slots = tile.slot_of_position + (tile.first + v) * kWidth;
      STERNWAY_UNROLL
      for (int part = 0; part < 2; ++part) {
        V rows[kWidth];
        STERNWAY_UNROLL
        for (int i = 0; i < kWidth; ++i) rows[i] = by_slot[2 * int64_t{slots[i]} + part];
        transpose(rows);
        STERNWAY_UNROLL
        for (int f = 0; f < kWidth; ++f) work[2 * (v * kWidth + f) + part] = rows[f];
      }
    }
  }

  STERNWAY_INLINE static void normalise(States* states, int64_t count) {
    for (int64_t v = 0; v < count; ++v)
      states[v] = {states[v].blank.normalised(), states[v].label.normalised()};
  }

  /// The states of the next frame, before its emissions; `left` is the label vector before `now`.
  STERNWAY_INLINE static States entering(const States& now, W left, I skips) {
    const W into_blank = now.blank + W::template window<kWidth - 1>(left, now.label);
    return {into_blank, now.label + W::select(skips, into_blank, now.blank)};
  }

  template <bool Keep>
  static void forward_frames(const LatticeTile<C>& tile) {
    const int64_t count = tile.last - tile.first;
    States* const states = reinterpret_cast<States*>(tile.states) + tile.first;
    const I* const skips = reinterpret_cast<const I*>(tile.skips) + tile.first;
    const W* const by_position = as_weights(tile.work);
    const W& of_blank = as_weights(tile.emissions)[tile.blank_slot];
    W* kept = as_weights(tile.kept);
    for (int f = 0, frames = tile.frames; f < frames; ++f) {
      const W blank = of_blank.lane(f);
      W left = W::zero();
      for (int64_t v = 0; v < count; ++v) {
        const States now = states[v];
        const States next = entering(now, left, skips[v]);
        const W label = next.label * by_position[v * kWidth + f];
        left = now.label;
        states[v] = {next.blank * blank, label};
        if constexpr (Keep) *kept++ = label;
      }
    }
    normalise(states, count);
  }

  static void forward(const LatticeTile<C>& tile) {
    spread_emissions(tile);
    (tile.kept != nullptr ? forward_frames<true> : forward_frames<false>)(tile);
  }

  static TotalWeight total(const LatticeTile<C>& tile, const C* forward_states) {
    const auto* const forward = reinterpret_cast<const States*>(forward_states);
    const auto* const backward = reinterpret_cast<const States*>(tile.states);
    W left = W::zero();
    W sum = W::zero();
    for (int64_t v = tile.first; v < tile.last; ++v) {
      const States next = entering(forward[v], left, reinterpret_cast<const I*>(tile.skips)[v]);
      left = forward[v].label;
      sum = sum + (next.blank * backward[v].blank + next.label * backward[v].label);
    }
    const auto top = reduce_max(sum.exponent);
    return {reduce_sum(sum.in_units_of(I{} + top)), top};
  }

  /// The transpose of `entering`. Each label's posterior, in units of 2^exponent, replaces its emission's
  /// mantissa.
  STERNWAY_INLINE static void backward_frames(const LatticeTile<C>& tile, int64_t exponent) {
    const int64_t count = tile.last - tile.first;
    States* const states = reinterpret_cast<States*>(tile.states) + tile.first;
    const I* const skips = reinterpret_cast<const I*>(tile.skips) + tile.first;
    W* const by_position = as_weights(tile.work);
    const W& of_blank = as_weights(tile.emissions)[tile.blank_slot];
    const W* kept = as_weights(tile.kept) + tile.frames * count;
    const I unit = I{} + static_cast<Lane<I>>(exponent);
    for (int f = tile.frames - 1; f >= 0; --f) {
      const W blank = of_blank.lane(f);
      W right = W::zero();
      for (int64_t v = count - 1; v >= 0; --v) {
        const States now = states[v];
        const W from_blank = now.blank + now.label;
        const W onwards = W::select(skips[v], from_blank, now.blank);
        const W from_label = now.label + W::template window<1>(onwards, right);
        right = onwards;
        W& cell = by_position[v * kWidth + f];
        states[v] = {from_blank * blank, from_label * cell};
        cell.mantissa = (*--kept * from_label).in_units_of(unit);
      }
    }
    normalise(states, count);
  }

  static void backward(const LatticeTile<C>& tile, TotalWeight total, C* posterior_memory, int slots) {
    spread_emissions(tile);
    backward_frames(tile, total.exponent);

    auto* const posteriors = reinterpret_cast<V*>(posterior_memory);
    for (int slot = 0; slot < slots; ++slot) posteriors[slot] = V{};
    const V share = broadcast<V>(static_cast<C>(1 / total.mantissa));
    V of_labels{};
    for (int64_t v = 0, count = tile.last - tile.first; v < count; ++v) {
      const std::int32_t* const slot_of = tile.slot_of_position + (tile.first + v) * kWidth;
      V rows[kWidth];
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) rows[f] = as_weights(tile.work)[v * kWidth + f].mantissa;
      transpose(rows);
      V sum{};
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        posteriors[slot_of[i]] = fma(rows[i], share, posteriors[slot_of[i]]);
        sum += rows[i];
      }
      of_labels += sum;
    }
    // The blank has the rest, unless it is masked and the rest is only rounding.
    const auto unmasked = as_weights(tile.emissions)[tile.blank_slot].exponent > kEmissionFloor;
    posteriors[tile.blank_slot] = keep(unmasked, max(V{}, 1 - of_labels * share));
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
