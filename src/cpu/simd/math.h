#pragma once

// exp and log of float and double vectors. NaN always gives NaN. tests/cpu_math_test.cpp checks the bounds.
#include "base/logarithms.h"
#include "cpu/simd/vectors.h"

namespace sternway::cpu::STERNWAY_ISA {

template <class Real>
struct Format;

template <>
struct Format<float> {
  static constexpr int kMantissaBits = 23;
  static constexpr int kExponentBias = 127;
  static constexpr float kLargest = __FLT_MAX__;
  static constexpr float kSmallestNormal = __FLT_MIN__;
  // The high part is short enough that its product with any exponent is exact.
  static constexpr float kLn2High = 0.693359375F;
  static constexpr float kLn2Low = -2.1219444e-4F;
  /// (exp(r) - 1) / r, highest power first: minimax for |r| <= ln(2) / 2, off by 9.3e-8 of exp(r).
  static constexpr float kExpSeries[] = {0.008290229F, 0.041898392F, 0.1666764F, 0.49999145F, 0.9999997F};
  /// 120 exp(r) = r^5 + these, highest power first: minimax again, off by 1.2e-7 and exact at 0.
  static constexpr float kMonicSeries[] = {5.028815F, 20.00063F, 59.998898F, 119.99997F, 120};
  static constexpr float kTermUnit = 120;
  static constexpr int kLogTerms = 4;
};

template <>
struct Format<double> {
  static constexpr int kMantissaBits = 52;
  static constexpr int kExponentBias = 1023;
  static constexpr double kLargest = __DBL_MAX__;
  static constexpr double kSmallestNormal = __DBL_MIN__;
  static constexpr double kLn2High = 0x1.62e42feep-1;
  static constexpr double kLn2Low = 1.9082149292705877e-10;
  /// A Chebyshev fit, off by 2e-17.
  static constexpr double kExpSeries[] = {2.5105312729622103e-08,
                                          2.7626495546432196e-07,
                                          2.755725517000089e-06,
                                          2.4801504014426906e-05,
                                          0.0001984126987500228,
                                          0.0013888888932751,
                                          0.008333333333326084,
                                          0.04166666666657239,
                                          0.1666666666666667,
                                          0.5000000000000006,
                                          1.0};
  static constexpr double kTermUnit = 1;
  static constexpr int kLogTerms = 10;
};

template <class Real>
inline constexpr Real kInfinity = static_cast<Real>(__builtin_inf());

/// Adding this to a number of small magnitude rounds it, and leaves the integer in the low bits of the sum.
template <class Real>
inline constexpr Real kRounder = static_cast<Real>(3ULL << (Format<Real>::kMantissaBits - 1));

/// Replaces x by x - n * ln(2), which is at most ln(2) / 2, where `rounded` becomes rounder + n and `rounder`
/// is kRounder plus a whole number. For |n| < 2^15. Here and below, each step is taken for all `N` vectors
/// before the next, since the chain of one is longer than a CPU looks ahead.
///
/// A fused float step takes ln(2) rounded. That costs 2.8e-9 * |x| of exp(x), or of a quotient of two
/// that much of their difference, where rounding a computed x has cost 6e-8 * |x| already.
template <int N, class V>
STERNWAY_INLINE void take_out_ln2(V (&x)[N], V (&rounded)[N], V rounder) {
  using Real = Lane<V>;
  using F = Format<Real>;
  V n[N];
  V c = shared_constant<N, V>(static_cast<Real>(1 / kLn2));
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) rounded[i] = fma(x[i], c, rounder);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) n[i] = rounded[i] - rounder;
  constexpr bool kOneStep = kFmaIsFused && std::is_same_v<Real, float>;
  c = shared_constant<N, V>(kOneStep ? static_cast<Real>(-kLn2) : -F::kLn2High);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) x[i] = fma(n[i], c, x[i]);
  if constexpr (!kOneStep) {
    c = shared_constant<N, V>(-F::kLn2Low);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) x[i] = fma(n[i], c, x[i]);
  }
}

/// Horner's rule, for a `series` that has taken the first coefficient.
template <int N, class V, int Count>
STERNWAY_INLINE void extend_series(V (&series)[N], const V (&r)[N], const Lane<V> (&coefficients)[Count]) {
  STERNWAY_UNROLL
  for (int term = 1; term < Count; ++term) {
    const V c = shared_constant<N, V>(coefficients[term]);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) series[i] = fma(series[i], r[i], c);
  }
}

/// Replaces each r that `take_out_ln2` left by exp(r).
template <int N, class V>
STERNWAY_INLINE void exp_of_rest(V (&r)[N]) {
  using F = Format<Lane<V>>;
  V series[N];
  V c = shared_constant<N, V>(F::kExpSeries[0]);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) series[i] = c;
  extend_series(series, r, F::kExpSeries);
  c = shared_constant<N, V>(1);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) r[i] = fma(series[i], r[i], c);
}

/// The same times `kTermUnit`, for the terms of a sum, in which that cancels. A series that starts with r^5
/// starts with an addition, which needs no copy of a constant and leaves the multipliers free.
template <int N, class V>
STERNWAY_INLINE void term_of_rest(V (&r)[N]) {
  if constexpr (std::is_same_v<Lane<V>, float>) {
    V series[N];
    const V c = shared_constant<N, V>(Format<float>::kMonicSeries[0]);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) series[i] = r[i] + c;
    extend_series(series, r, Format<float>::kMonicSeries);
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) r[i] = series[i];
  } else {
    exp_of_rest(r);
  }
}

/// The power of two whose biased exponent is in the low bits of `biased`; exactly 0 if that is 0.
template <class V, class Bits>
STERNWAY_INLINE V power_of_two(Bits biased) {
  return bits_as<V>(bits_as<BitsOf<V>>(biased) << Format<Lane<V>>::kMantissaBits);
}

/// -maximum, to be added to scores, since only an addition can read them straight from memory. A finite one
/// gives a row of -inf a sum of 0 instead of NaN.
template <class V>
STERNWAY_INLINE V offset_for(V maximum) {
  return min(broadcast<V>(Format<Lane<V>>::kLargest), -maximum);
}

/// `take_out_ln2` for x <= 0, with 2^(n + Scale) in `powers`, or 0 if that is no normal number.
template <int Scale, int N, class V>
STERNWAY_INLINE void split_nonpositive(V (&x)[N], V (&powers)[N]) {
  constexpr int kOffset = Format<Lane<V>>::kExponentBias + Scale;
  const V lowest = shared_constant<N, V>(static_cast<Lane<V>>(-kOffset * kLn2));
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) x[i] = max(lowest, x[i]);
  take_out_ln2(x, powers, shared_constant<N, V>(kRounder<Lane<V>> + kOffset));
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) powers[i] = power_of_two<V>(powers[i]);
}

/// Replaces each x <= 0 by exp(x), within 3 + |x| / 20 ULP while that is a normal number; exact for 0.
/// Anything below, -inf included, goes to exactly 0 within a factor of two.
template <int N, class V>
STERNWAY_INLINE void exp_nonpositive(V (&x)[N]) {
  V powers[N];
  split_nonpositive<0>(x, powers);
  exp_of_rest(x);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) x[i] *= powers[i];
}

template <class V>
STERNWAY_INLINE V exp_nonpositive(V x) {
  V one[1] = {x};
  exp_nonpositive(one);
  return one[0];
}

/// `exp_nonpositive` times `kTermUnit` * 2^Scale, within one ULP more.
template <int Scale = 0, int N, class V>
STERNWAY_INLINE void exp_terms(V (&x)[N]) {
  V powers[N];
  split_nonpositive<Scale>(x, powers);
  term_of_rest(x);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) x[i] *= powers[i];
}

/// factor * 2^n, where `rounded` is kRounder + n + twice the bias.
template <class V>
STERNWAY_INLINE V times_power_of_two(V factor, V rounded) {
#if defined(__AVX512F__)
  // scalef turns NaN into a number only for an infinite exponent, which the caller's limit rules out.
  const V n = rounded - (kRounder<Lane<V>> + 2 * Format<Lane<V>>::kExponentBias);
  if constexpr (kIsVector<V, float, 16>) return _mm512_scalef_ps(factor, n);
  if constexpr (kIsVector<V, double, 8>) return _mm512_scalef_pd(factor, n);
#endif
  // 2^n may not be a normal number, but both of its halves are.
  const auto both = bits_as<BitsOf<V>>(rounded);
  const auto half = both >> 1;
  return factor * power_of_two<V>(half) * power_of_two<V>(both - half);
}

/// Replaces each x by exp(x), within 3 + |x| / 20 ULP, with overflow to +inf and gradual underflow; -inf
/// gives exactly 0.
template <int N, class V>
STERNWAY_INLINE void exp(V (&x)[N]) {
  using Real = Lane<V>;
  using F = Format<Real>;
  constexpr auto kLimit = static_cast<Real>((F::kExponentBias + F::kMantissaBits + 2) * kLn2);
  constexpr int kOffset = 2 * F::kExponentBias;
  STERNWAY_UNROLL
  for (V& each : x) each = min(broadcast<V>(kLimit), max(broadcast<V>(-kLimit), each));
  V rounded[N];
  take_out_ln2(x, rounded, broadcast<V>(kRounder<Real> + kOffset));
  exp_of_rest(x);
  STERNWAY_UNROLL
  for (int i = 0; i < N; ++i) x[i] = times_power_of_two(x[i], rounded[i]);
}

template <class V>
STERNWAY_INLINE V exp(V x) {
  V one[1] = {x};
  exp(one);
  return one[0];
}

/// Within 2 ULP for any x > 0. 0 gives -inf, +inf gives +inf, and a negative x gives NaN.
template <class V>
STERNWAY_INLINE V log(V x) {
  using Real = Lane<V>;
  using F = Format<Real>;
  using Bits = BitsOf<V>;
  const auto subnormal = x < F::kSmallestNormal;
  const auto bits = bits_as<Bits>(subnormal ? x * static_cast<Real>(0x1p60) : x);

  // x = 2^n * (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)).
  const auto one = bits_as<Bits>(broadcast<V>(1));
  const auto root_half = bits_as<Bits>(broadcast<V>(static_cast<Real>(0.7071067811865476)));
  const Bits biased = (bits + (one - root_half)) >> F::kMantissaBits;
  const V f = bits_as<V>(bits - (biased << F::kMantissaBits) + one) - 1;
  const V rounder = broadcast<V>(kRounder<Real>);
  const V n = bits_as<V>(bits_as<Bits>(rounder) + biased) - (rounder + F::kExponentBias) -
              keep(subnormal, broadcast<V>(60));

  // log(1 + f) = 2 atanh(s) = 2 s + s * tail for s = f / (2 + f), and 2 s = f - s * f keeps the leading term
  // exact.
  const V s = f / (f + 2);
  const V square = s * s;
  V tail{};
  STERNWAY_UNROLL
  for (int term = F::kLogTerms; term > 0; --term) tail = (tail + Real{2} / Real(2 * term + 1)) * square;
  const V small_part = fma(s, tail - f, n * F::kLn2Low);
  const V result = fma(n, broadcast<V>(F::kLn2High), f + small_part);

  const V special = x < 0 ? broadcast<V>(static_cast<Real>(__builtin_nan(""))) : x;
  return ((x > 0) & (x < kInfinity<Real>)) ? result : x == 0 ? broadcast<V>(-kInfinity<Real>) : special;
}

}  // namespace sternway::cpu::STERNWAY_ISA
