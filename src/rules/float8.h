#pragma once

// Conversions between float and the two float8 types. They choose without branching, so loops over them
// vectorise.
#include <cstdint>

#include "base/dispatch.h"
#include "base/portable.h"

namespace sternway {

/// The codes are those of a positive number.
template <class T>
struct Float8Format {
  static constexpr bool kHasInfinity = std::is_same_v<T, Float8E5M2>;
  static constexpr int kMantissaBits = kHasInfinity ? 2 : 3;
  static constexpr int kBias = kHasInfinity ? 15 : 7;
  /// What anything too large becomes: infinity, or else the largest number. Higher codes are NaN.
  static constexpr int kOverflow = kHasInfinity ? 0x7c : 0x7e;
  static constexpr int kNaN = 0x7f;
  /// A normal number's code, shifted up by `kDropped`, is its float's bits less `kRebias`.
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr int kRebias = (127 - kBias) << 23;
  /// The gap between subnormal numbers.
  static constexpr float kSubnormalStep = 1.0F / (1 << (kBias - 1 + kMantissaBits));
};

template <class T>
STERNWAY_EVERYWHERE float float_from_float8(T x) {
  using F = Float8Format<T>;
  const std::int32_t code = x.bits & 0x7f;
  const float subnormal = static_cast<float>(code) * F::kSubnormalStep;
  std::int32_t bits = (code << F::kDropped) + F::kRebias;
  bits = code < 1 << F::kMantissaBits ? __builtin_bit_cast(std::int32_t, subnormal) : bits;
  bits = F::kHasInfinity && code == F::kOverflow ? 0x7f800000 : bits;
  bits = code > F::kOverflow ? 0x7fc00000 : bits;
  return __builtin_bit_cast(float, static_cast<std::uint32_t>(bits) | (x.bits & 0x80U) << 24);
}

/// Rounds to nearest even.
template <class T>
STERNWAY_EVERYWHERE T float8_from_float(float x) {
  using F = Float8Format<T>;
  const auto bits = __builtin_bit_cast(std::uint32_t, x);
  const auto size = static_cast<std::int32_t>(bits & 0x7fffffff);
  const std::int32_t below_half = (1 << (F::kDropped - 1)) - 1;
  const std::int32_t normal = (size - F::kRebias + below_half + (size >> F::kDropped & 1)) >> F::kDropped;
  // The last bit of `rounder` is worth one subnormal step, so this sum does the rounding.
  const float rounder = F::kSubnormalStep * 0x1p23F;
  const float sum = __builtin_bit_cast(float, size) + rounder;
  const std::int32_t subnormal =
      __builtin_bit_cast(std::int32_t, sum) - __builtin_bit_cast(std::int32_t, rounder);
  std::int32_t code = size < F::kRebias + (1 << 23) ? subnormal : normal;
  code = code < F::kOverflow ? code : F::kOverflow;
  code = size > 0x7f800000 ? F::kNaN : code;
  return {static_cast<std::uint8_t>(static_cast<std::uint32_t>(code) | (bits >> 24 & 0x80))};
}

}  // namespace sternway
