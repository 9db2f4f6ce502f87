#pragma once

// Turns a tile's scores into emissions, in place, in the form that each route needs. A vector holds the
// frames of one slot; table.h defines the terms.
#include "cpu/ctc/loops/table.h"
#include "cpu/simd/weights.h"

namespace sternway::cpu::STERNWAY_ISA {

/// x - n * kLn2High, exactly, for any n that `kDeepestScore` allows.
template <class C>
STERNWAY_INLINE Vector<C> less_ln2_high(Vector<C> x, Vector<C> n) {
  // An unfused `fma` would round its product, so the constant goes in parts of three bits.
  if constexpr (!kFmaIsFused && std::is_same_v<C, float>) {
    static_assert(Format<C>::kLn2High == 0.75F - 0x7p-7F - 0x1p-9F);
    return x - n * 0.75F + n * 0x7p-7F + n * 0x1p-9F;
  }
  return fma(n, broadcast<Vector<C>>(-Format<C>::kLn2High), x);
}

/// Replaces the scores in the mantissas of `N` slots by exp(score - shift) = exp(r) * 2^n, and adds those to
/// `sum`. Below `kDeepestScore` it gives 2^kEmissionFloor, and marks in `deep` where that is too small.
template <int N, class C>
STERNWAY_INLINE void exponentiate(Weights<C>* slots, Vector<C> shift, Vector<C>& sum,
                                  IntsOf<Vector<C>>& deep) {
  using V = Vector<C>;
  using I = IntsOf<V>;
  using F = Format<C>;
  const V rounder = broadcast<V>(kRounder<C>);
  V reduced[N];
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
  }
  exp_of_rest(reduced);
  V part{};
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) {
    slots[i].mantissa = reduced[i];
    part += slots[i].in_units_of(I{});
  }
  sum += part;
}

/// The exponent route's emissions: `exponentiate` for all slots, shifted by each frame's best score, or by 0
/// if that is -inf. Returns false if it marked a lane as deep.
template <class C>
bool exponentiate_slots(Weights<C>* slots, int count, const MaskShift* mask_shift, C* shifts, C* sums) {
  using V = Vector<C>;
  constexpr int kTogether = 4;
  V best[2] = {slots[0].mantissa, slots[count - 1].mantissa};
  for (int slot = 1; slot + 1 < count; slot += 2) {
    best[0] = max(best[0], slots[slot].mantissa);
    best[1] = max(best[1], slots[slot + 1].mantissa);
  }
  V shift = max(best[0], best[1]);
  shift = keep(shift > -kInfinity<C>, shift);
  store_bits(shifts, shift);
  if (mask_shift != nullptr) {
    const auto moved = [from = static_cast<C>(mask_shift->from),
                        to = static_cast<C>(mask_shift->to)](V score) {
      return score < static_cast<C>(kHighestMask) ? (score - from) + to : score;
    };
    shift = moved(shift);
    for (int slot = 0; slot < count; ++slot) slots[slot].mantissa = moved(slots[slot].mantissa);
  }
  V sum{};
  IntsOf<V> deep{};
  int slot = 0;
  for (; slot + kTogether <= count; slot += kTogether)
    exponentiate<kTogether>(slots + slot, shift, sum, deep);
  for (; slot < count; ++slot) exponentiate<1>(slots + slot, shift, sum, deep);
  store_bits(sums, sum);
  return all_lanes(deep == 0);
}

/// Computes exp(score) times a constant for each lane, which takes the blank's result near 1. That needs no
/// maximum. The constant is applied to the exponent, since score - blank would be rounded. A result divided
/// by `of_blank` is a ratio, and exactly 1 for a score equal to the blank's.
class ExpNearBlank {
 public:
  STERNWAY_INLINE static bool accepts(Floats blank) { return all_lanes(abs(blank) < kLargestBlank); }

  STERNWAY_INLINE explicit ExpNearBlank(Floats blank) : highest_(blank + 80) {
    const Floats rounded = fma(blank, broadcast<Floats>(kLog2E), broadcast<Floats>(kRounder<float>));
    const Floats zero_exponent = rounded - (kRounder<float> + Format<float>::kExponentBias);
    rounder_ = kRounder<float> - zero_exponent;
    lowest_ = zero_exponent * static_cast<float>(kLn2);
  }

  /// Leaves each result as `scores` times `powers`: 0 below 2^-126, and clamped far above `kLargestRatio`.
  template <int N>
  STERNWAY_INLINE void split(Floats (&scores)[N], Floats (&powers)[N]) const {
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) scores[i] = min(highest_, max(lowest_, scores[i]));
    take_out_ln2(scores, powers, rounder_);
    term_of_rest(scores);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) powers[i] = power_of_two<Floats>(powers[i]);
  }

  STERNWAY_INLINE static Floats of_blank(Floats blank) {
    Floats factor[1] = {blank};
    Floats power[1];
    ExpNearBlank(blank).split(factor, power);
    return factor[0] * power[0];
  }

 private:
  /// Well within the range of `take_out_ln2`.
  static constexpr float kLargestBlank = 4096;

  Floats highest_;
  Floats lowest_;
  Floats rounder_;
};

/// The ratio route's emissions: replaces each score by exp(score - blank). Returns false if one is too large.
inline bool take_ratios(Floats* slots, int count, int blank_slot, float* shifts, float* sums) {
  constexpr int kTogether = 4;
  const Floats blank = slots[blank_slot];
  if (!ExpNearBlank::accepts(blank)) return false;
  const ExpNearBlank exps(blank);
  const Floats of_blank = ExpNearBlank::of_blank(blank);
  const auto replace = [&]<int N>(Floats * scores) __attribute__((always_inline)) {
    Floats ratios[N];
    Floats powers[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) ratios[i] = scores[i];
    exps.split(ratios, powers);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) scores[i] = ratios[i] = ratios[i] * powers[i] / of_blank;
    return sum_of(ratios);
  };
  Floats sum{};
  int slot = 0;
  for (; slot + kTogether <= count; slot += kTogether) sum += replace.operator()<kTogether>(slots + slot);
  for (; slot < count; ++slot) sum += replace.operator()<1>(slots + slot);
  store_bits(shifts, blank);
  store_bits(sums, sum);
  return all_lanes(sum < kLargestRatio);
}

}  // namespace sternway::cpu::STERNWAY_ISA
