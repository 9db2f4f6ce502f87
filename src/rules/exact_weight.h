#pragma once

// The numbers of the exact route, for a lattice whose every path needs scores like -1e9 or -1e30. No exponent
// of fixed width holds their sums, and a float would round away the ordinary scores that tell such paths
// apart. So a weight is mantissa * e^(64 * power), where `power` is an integer wide enough for any sum of
// scores. Masks of any sizes then add up and cancel exactly.
#include <cmath>
#include <cstdint>

#include "base/portable.h"

namespace sternway {

/// For scores of type `C`. Operands are taken by reference, since for doubles one is larger than a GPU
/// thread's registers.
template <class C>
struct ExactWeight {
  static constexpr double kUnit = 64;
  /// e^64 and e^32
  static constexpr double kStep = 6.235149080811617e27;
  static constexpr double kHalfStep = 7.896296018268069e13;
  static constexpr std::int64_t kBase = 1 << 26;
  static constexpr int kDigits = sizeof(C) == 4 ? 5 : 40;

  /// Between e^-32 and e^32, or 0 for a weight of zero.
  double mantissa;
  /// Digits in `kBase`, the lowest first. Each has a sign and 37 spare bits, so sums need no carries.
  std::int64_t power[kDigits];

  /// Becomes e^score, for a score that is finite or -inf.
  STERNWAY_HOST_DEVICE void set_to_exp(double score) {
    double rest = score == -INFINITY ? 0 : rint(score / kUnit);
    mantissa = exp(score - rest * kUnit);
    STERNWAY_ROLLED_ON_DEVICE
    for (std::int64_t& digit : power) {
      const double higher = trunc(rest / kBase);
      digit = static_cast<std::int64_t>(rest - higher * kBase);
      rest = higher;
    }
  }

  /// A sum of two weights, which has the power of the heavier one.
  struct Sum {
    double mantissa;
    const std::int64_t* power;
    /// The second term's share of it.
    double share;
  };

  STERNWAY_HOST_DEVICE Sum as_sum() const { return {mantissa, power, 0}; }

  /// The terms must outlive the result. One that is two or more powers down is under e^-62 of the other.
  STERNWAY_HOST_DEVICE static Sum add(const Sum& first, const Sum& second) {
    if (second.mantissa == 0) return {first.mantissa, first.power, 0};
    const std::int64_t lead = first.mantissa == 0 ? 2 : difference(second.power, first.power);
    const double of_first = lead <= 0 ? first.mantissa : lead == 1 ? first.mantissa / kStep : 0;
    const double of_second = lead >= 0 ? second.mantissa : lead == -1 ? second.mantissa / kStep : 0;
    const double total = of_first + of_second;
    return {total, lead > 0 ? second.power : first.power, of_second / total};
  }

  /// Becomes `sum` times `factor`; either may refer to this weight.
  STERNWAY_HOST_DEVICE void set_to_product(const Sum& sum, const ExactWeight& factor) {
    const double product = sum.mantissa * factor.mantissa;
    const int carry = product > kHalfStep ? 1 : product < 1 / kHalfStep ? -1 : 0;
    mantissa = carry > 0 ? product / kStep : carry < 0 ? product * kStep : product;
    STERNWAY_ROLLED_ON_DEVICE
    for (int i = 0; i < kDigits; ++i) power[i] = sum.power[i] + factor.power[i];
    power[0] += carry;
  }

  /// Rounded once the huge parts have cancelled; infinite beyond the range of a double.
  STERNWAY_HOST_DEVICE double logarithm() const {
    if (mantissa == 0) return -INFINITY;
    double whole = 0;
    STERNWAY_ROLLED_ON_DEVICE
    for (int i = kDigits - 1; i >= 0; --i) whole = whole * kBase + static_cast<double>(power[i]);
    return whole * kUnit + log(mantissa);
  }

 private:
  /// a - b where that is small, and otherwise a large number of its sign.
  STERNWAY_HOST_DEVICE static std::int64_t difference(const std::int64_t* a, const std::int64_t* b) {
    // The lower digits cannot make up for this much.
    constexpr std::int64_t kDecided = std::int64_t{1} << 36;
    std::int64_t gap = 0;
    STERNWAY_ROLLED_ON_DEVICE
    for (int i = kDigits - 1; i >= 0 && gap < kDecided && gap > -kDecided; --i)
      gap = gap * kBase + (a[i] - b[i]);
    return gap;
  }
};

}  // namespace sternway
