#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/memory.h"
#include "rules/weights.h"

namespace sternway::cpu::STERNWAY_ISA {

/// The lanes of `low` and then `high`, from lane `First` on.
template <int First, class V>
STERNWAY_INLINE V slide(V low, V high) {
  // As integers, AVX2 does it in two instructions.
  return bits_as<V>(
      shuffle<kLanesOf<V>, lanes_from<First>>(bits_as<IntsOf<V>>(low), bits_as<IntsOf<V>>(high)));
}

/// A vector of mantissa * 2^exponent. A frame multiplies a mantissa by at least 0.7 and at most 4.3, so one
/// that is normalised after every tile stays between 2^-8 and 2^35.
template <class C>
struct Weights {
  using V = Vector<C>;
  using I = IntsOf<V>;
  static constexpr int kBias = Format<C>::kExponentBias;
  static constexpr int kShift = Format<C>::kMantissaBits;

  V mantissa;
  I exponent;

  STERNWAY_INLINE static Weights zero() { return {broadcast<V>(1), I{} + kStateFloor}; }

  /// 2^(biased - kBias), or 0 where that is no normal number.
  STERNWAY_INLINE static V power(I biased) { return power_of_two<V>(max(biased, I{})); }

  /// As a multiple of 2^unit, which must not be far below it.
  STERNWAY_INLINE V in_units_of(I unit) const { return mantissa * power(exponent - (unit - kBias)); }

  STERNWAY_INLINE Weights normalised() const {
    const auto bits = bits_as<BitsOf<V>>(mantissa);
    const auto fraction = (bits & ((Lane<BitsOf<V>>{1} << kShift) - 1)) | bits_as<BitsOf<V>>(broadcast<V>(1));
    return {bits_as<V>(fraction), max(exponent + bits_as<I>(bits >> kShift) - kBias, I{} + kStateFloor)};
  }

  STERNWAY_INLINE friend Weights operator*(Weights a, Weights b) {
    return {a.mantissa * b.mantissa, a.exponent + b.exponent};
  }

  STERNWAY_INLINE friend Weights operator+(Weights a, Weights b) {
    const I top = max(a.exponent, b.exponent);
    return {fma(a.mantissa, power(a.exponent - (top - kBias)), b.in_units_of(top)), top};
  }

  /// `a` where `mask` is all ones, and `b` where it is zero.
  STERNWAY_INLINE static Weights select(I mask, Weights a, Weights b) {
    return {mask < 0 ? a.mantissa : b.mantissa, mask < 0 ? a.exponent : b.exponent};
  }

  template <int First>
  STERNWAY_INLINE static Weights window(Weights low, Weights high) {
    return {slide<First>(low.mantissa, high.mantissa), slide<First>(low.exponent, high.exponent)};
  }

  STERNWAY_INLINE Weights lane(int index) const {
    return {broadcast<V>(mantissa[index]), I{} + exponent[index]};
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
