#pragma once

#include "cpu/simd/math.h"

namespace sternway::cpu::STERNWAY_ISA {

template <class V>
struct CosineAndSine {
  V cosine;
  V sine;
};

/// 1 - square / (n * (n + 1)) * (1 - square / ((n + 2) * (n + 3)) * ...), multiplied out: the Taylor series
/// of cos(r) for n = 1, and of sin(r) / r for n = 2.
template <int N, int Terms, class V>
STERNWAY_INLINE V taylor_series(V square, double coefficient = 1) {
  const V constant = broadcast<V>(static_cast<Lane<V>>(coefficient));
  if constexpr (Terms == 1) {
    return constant;
  } else {
    return fma(taylor_series<N + 2, Terms - 1>(square, -coefficient / (N * (N + 1))), square, constant);
  }
}

/// Each within two roundings of 1.
template <class V>
STERNWAY_INLINE CosineAndSine<V> cosine_and_sine(V angle) {
  using Real = Lane<V>;
  constexpr bool kIsFloat = std::is_same_v<Real, float>;
  // pi / 2 in three parts. The products of the first two with any count of quarter turns below are exact.
  constexpr Real kHigh = kIsFloat ? 0x1.92p0 : 0x1.921fb544p0;
  constexpr Real kMiddle = kIsFloat ? 0x1.fb4p-12 : 0x1.0b4611a6p-34;
  constexpr Real kLow = kIsFloat ? 0x1.4442d2p-24 : 0x1.3198a2e037073p-69;
  constexpr Real kLargestAngle = kIsFloat ? 0x1p13 : 0x1p20;
  constexpr int kTerms = kIsFloat ? 5 : 9;

  const V rounded =
      fma(angle, broadcast<V>(static_cast<Real>(0.6366197723675814)), broadcast<V>(kRounder<Real>));
  const V turns = kRounder<Real> - rounded;  // negated
  const V rest = fma(turns, broadcast<V>(kLow),
                     fma(turns, broadcast<V>(kMiddle), fma(turns, broadcast<V>(kHigh), angle)));
  const V cosine = taylor_series<1, kTerms>(rest * rest);
  const V sine = taylor_series<2, kTerms>(rest * rest) * rest;

  // Each quarter turn takes (cosine, sine) to (-sine, cosine).
  const auto quadrant = bits_as<BitsOf<V>>(rounded);
  const auto swapped = (quadrant & 1) != 0;
  const auto negated_if_bit_1 = [](V v, BitsOf<V> bits) {
    return bits_as<V>(bits_as<BitsOf<V>>(v) ^ (bits >> 1 << (8 * sizeof(Real) - 1)));
  };
  CosineAndSine<V> result{negated_if_bit_1(swapped ? sine : cosine, quadrant + 1),
                          negated_if_bit_1(swapped ? cosine : sine, quadrant)};
  if (all_lanes(abs(angle) < kLargestAngle)) [[likely]]
    return result;
  for (int lane = 0; lane < kLanesOf<V>; ++lane) {
    result.cosine[lane] = static_cast<Real>(__builtin_cos(angle[lane]));
    result.sine[lane] = static_cast<Real>(__builtin_sin(angle[lane]));
  }
  return result;
}

}  // namespace sternway::cpu::STERNWAY_ISA
