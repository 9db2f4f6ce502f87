#pragma once

// From scores to emissions, and from posteriors to the gradient, with a tile's frames in the lanes.
#include "cpu/loops/ctc.h"
#include "cpu/loops/ctc_weights.h"
#include "cpu/loops/simd_transpose.h"

namespace sternway::cpu::STERNWAY_ISA {

/// x - n * kLn2High, exactly, for any n that `kDeepestScore` allows.
template <class C>
STERNWAY_INLINE Vector<C> less_ln2_high(Vector<C> x, Vector<C> n) {
  // Where `fma` rounds its product, so the constant goes in parts of three bits.
  if constexpr (!kFmaIsFused && std::is_same_v<C, float>) {
    static_assert(Format<C>::kLn2High == 0.75F - 0x7p-7F - 0x1p-9F);
    return x - n * 0.75F + n * 0x7p-7F + n * 0x1p-9F;
  }
  return fma(n, broadcast<Vector<C>>(-Format<C>::kLn2High), x);
}

/// exp(score - shift) for `N` slots whose mantissas hold their scores; a step is taken for all before the
/// next. Adds the results to `sum`, and marks in `deep` the lanes that `kDeepestScore` cut short.
template <int N, class C>
STERNWAY_INLINE void exponentiate(Weights<C>* slots, Vector<C> shift, Vector<C>& sum,
                                  IntsOf<Vector<C>>& deep) {
  using V = Vector<C>;
  using I = IntsOf<V>;
  using F = Format<C>;
  const V rounder = broadcast<V>(kRounder<C>);
  V reduced[N];
  V series[N];
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) {
    // The difference and its rounding error, which at scores in the hundreds would be 3e-5 of the result.
    const V score = slots[i].mantissa;
    const V difference = score - shift;
    const V taken = score - difference;
    const V error = (score - (difference + taken)) + (taken - shift);
    const I cut = bits_as<I>(difference < static_cast<C>(kDeepestScore));
    deep |= cut & bits_as<I>(difference > static_cast<C>(kEmissionFloor * kLn2));
    const V x = keep(~cut, difference);
    const V rounded = fma(x, broadcast<V>(static_cast<C>(kLog2E)), rounder);
    const V n = rounded - rounder;
    reduced[i] = fma(n, broadcast<V>(-F::kLn2Low), less_ln2_high<C>(x, n)) + keep(~cut, error);
    // The bounds matter only for NaN, whose bits must not overflow the recursion.
    const I exponent = bits_as<I>(bits_as<BitsOf<V>>(rounded) - bits_as<BitsOf<V>>(rounder));
    slots[i].exponent = min(max(exponent + (cut & kEmissionFloor), I{} + kEmissionFloor), I{});
    series[i] = broadcast<V>(F::kExpSeries[0]);
  }
  STERNWAY_UNROLL
  for (unsigned term = 1; term < std::extent_v<decltype(F::kExpSeries)>; ++term) {
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) series[i] = fma(series[i], reduced[i], broadcast<V>(F::kExpSeries[term]));
  }
  V part{};
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) {
    slots[i].mantissa = fma(series[i], reduced[i], broadcast<V>(1));
    part += slots[i].in_units_of(I{});
  }
  sum += part;
}

template <class C>
bool exponentiate_slots(Weights<C>* slots, int count, C* shifts, C* sums) {
  using V = Vector<C>;
  constexpr int kTogether = 4;
  V best[2] = {slots[0].mantissa, slots[count - 1].mantissa};
  for (int slot = 1; slot + 1 < count; slot += 2) {
    best[0] = max(best[0], slots[slot].mantissa);
    best[1] = max(best[1], slots[slot + 1].mantissa);
  }
  V shift = max(best[0], best[1]);
  shift = keep(shift > -kInfinity<C>, shift);
  V sum{};
  IntsOf<V> deep{};
  int slot = 0;
  for (; slot + kTogether <= count; slot += kTogether)
    exponentiate<kTogether>(slots + slot, shift, sum, deep);
  for (; slot < count; ++slot) exponentiate<1>(slots + slot, shift, sum, deep);
  store_bits(shifts, shift);
  store_bits(sums, sum);
  return !all_lanes(deep == 0);
}

/// What turns scores into ratios to the blank's exp(score). Exponents are subtracted rather than scores,
/// whose difference would be rounded, and mantissas are divided, so that an equal score gives exactly 1.
class BlankRatios {
 public:
  STERNWAY_INLINE explicit BlankRatios(Floats blank) : highest_(blank + 80) {
    Floats factor[1] = {blank};
    Floats rounded[1];
    split_exp(factor, rounded, broadcast<Floats>(kRounder<float>));
    const Floats zero_exponent = rounded[0] - (kRounder<float> + Format<float>::kExponentBias);
    mantissa_ = factor[0];
    rounder_ = kRounder<float> - zero_exponent;
    lowest_ = zero_exponent * static_cast<float>(kLn2);
  }

  /// Returns their sum. A ratio below 2^-126 becomes 0, and one far above `kLargestRatio` is cut short.
  template <int N>
  STERNWAY_INLINE Floats replace(Floats* scores) const {
    Floats factors[N];
    Floats rounded[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) factors[i] = min(highest_, max(lowest_, scores[i]));
    split_exp(factors, rounded, rounder_);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i)
      scores[i] = factors[i] = factors[i] / mantissa_ * power_of_two<Floats>(rounded[i]);
    return sum_of(factors);
  }

 private:
  Floats highest_;
  Floats lowest_;
  Floats mantissa_;
  Floats rounder_;
};

template <class T>
struct Tiles {
  using C = Compute<T>;
  using W = Weights<C>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  /// Whether the vector of classes from `next` on is the one to prefetch a cache line for.
  STERNWAY_INLINE static bool starts_line(int next, int classes) {
    return next % kLineElements == 0 || next + kWidth >= classes;
  }

  /// A slot is a vector or a weight, and its scores go where it starts.
  template <class Slot>
  STERNWAY_INLINE static V& scores_in(Slot& slot) {
    return reinterpret_cast<V&>(slot);
  }
  STERNWAY_INLINE static V value_of(V slot) { return slot; }
  STERNWAY_INLINE static V value_of(const W& slot) { return slot.in_units_of(IntsOf<V>{}); }

  /// Lanes past the last frame repeat it. The last vector of classes overlaps the one before.
  template <class Slot>
  static void load_all_classes(const ScoreTile<T>& tile, Slot* slots) {
    const T* rows[kWidth];
    STERNWAY_UNROLL
    for (int f = 0; f < kWidth; ++f) rows[f] = tile.rows + min(f, tile.frames - 1) * tile.row_stride;
    const int64_t ahead = tile.ahead;
    V square[kWidth];
    const int classes = tile.slots;
    if (classes < kWidth) {
      for (int f = 0; f < kWidth; ++f) {
        prefetch(rows[f], ahead);
        square[f] = load_partial(rows[f], classes);
      }
      transpose(square);
      for (int i = 0; i < classes; ++i) scores_in(slots[i]) = square[i];
      return;
    }
    for (int next = 0; next < classes; next += kWidth) {
      const int64_t first = min(next, classes - kWidth);
      if (starts_line(next, classes)) {
        STERNWAY_UNROLL
        for (int f = 0; f < kWidth; ++f)
          prefetch(rows[f], ahead + (next + kWidth < classes ? next : classes - 1));
      }
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) square[f] = load(rows[f] + first);
      transpose(square);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) scores_in(slots[first + i]) = square[i];
    }
  }

  template <class Slot>
  static void load_own_classes(const ScoreTile<T>& tile, Slot* slots) {
    constexpr int kRowsAhead = 3;
    const int count = tile.slots;
    const std::int32_t* const classes = tile.class_of_slot;
    for (int f = 0; f < kWidth; ++f) {
      const T* const row = tile.rows + (f < tile.frames ? f : tile.frames - 1) * tile.row_stride;
      const int64_t ahead = kRowsAhead * tile.row_stride;
      for (int slot = 0; slot < count; ++slot) {
        prefetch(row, ahead + classes[slot]);
        reinterpret_cast<T*>(slots + slot)[f] = row[classes[slot]];
      }
    }
    if constexpr (kIsHalf<T>) {
      for (int slot = 0; slot < count; ++slot)
        scores_in(slots[slot]) = load(reinterpret_cast<const T*>(slots + slot));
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
    constexpr int kTogether = 4;
    constexpr float kLargestScore = 4096;  // well within the range of `split_exp`
    auto* const slots = reinterpret_cast<Floats*>(emissions);
    load_scores(tile, slots);
    const Floats blank = slots[blank_slot];
    if (!all_lanes(abs(blank) < kLargestScore)) return false;
    const BlankRatios ratios(blank);
    Floats sum{};
    const int count = tile.slots;
    int slot = 0;
    for (; slot + kTogether <= count; slot += kTogether) sum += ratios.replace<kTogether>(slots + slot);
    for (; slot < count; ++slot) sum += ratios.replace<1>(slots + slot);
    store_bits(shifts, blank);
    store_bits(sums, sum);
    return all_lanes(sum < kLargestRatio);
  }

  template <class Slot>
  static void write_tile(const C* emissions, const C* sums, const C* posteriors, C scale, T* grad,
                         int64_t stride, int64_t ahead, int frames, int classes) {
    // Lanes past the last frame are written to its row, before it is.
    T* rows[kWidth];
    STERNWAY_UNROLL
    for (int f = 0; f < kWidth; ++f) rows[f] = grad + min(f, frames - 1) * stride;
    const V normaliser = sums != nullptr ? 1 / load(sums) : V{};
    const auto gradient = [&](int64_t slot) {
      const V probability = value_of(reinterpret_cast<const Slot*>(emissions)[slot]);
      return fma(probability, normaliser, -load(posteriors + slot * kWidth)) * scale;
    };
    V square[kWidth];
    if (classes < kWidth) {
      for (int i = 0; i < kWidth; ++i) square[i] = i < classes ? gradient(i) : V{};
      transpose(square);
      for (int f = 0; f < frames; ++f) {
        prefetch(rows[f], ahead);
        store_partial(rows[f], square[f], classes);
      }
      return;
    }
    for (int next = 0; next < classes; next += kWidth) {
      const int64_t first = min(next, classes - kWidth);
      if (starts_line(next, classes)) {
        STERNWAY_UNROLL
        for (int f = 0; f < kWidth; ++f)
          prefetch(rows[f], ahead + (next + kWidth < classes ? next : classes - 1));
      }
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) square[i] = gradient(first + i);
      transpose(square);
      STERNWAY_UNROLL
      for (int f = kWidth - 1; f >= 0; --f) store(rows[f] + first, square[f]);
    }
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
