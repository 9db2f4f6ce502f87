#pragma once

#include "cuda/device/packet.cuh"
#include "rules/weights.h"

namespace sternway::cuda {

/// mantissa * 2^exponent. The mantissa is positive, and within about 2^18 of 1.
template <class C>
struct alignas(2 * sizeof(C)) Weight {
  static constexpr bool kSingle = std::is_same_v<C, float>;
  static constexpr int kBias = kSingle ? 127 : 1023;
  static constexpr int kShift = kSingle ? 23 : 52;
  using Bits = Word<sizeof(C)>;

  C mantissa;
  int exponent;

  __device__ static Weight zero() { return {1, kStateFloor}; }
  __device__ static Weight one() { return {1, 0}; }

  /// 2^n, or 0 where that is no normal number; n <= kBias.
  __device__ static C power_of_two(int n) {
    return bit_cast<C>(static_cast<Bits>(larger(n + kBias, 0)) << kShift);
  }

  __device__ Weight normalised() const {
    const auto bits = bit_cast<Bits>(mantissa);
    return {bit_cast<C>((bits & ((Bits{1} << kShift) - 1)) | Bits{kBias} << kShift),
            larger(exponent + static_cast<int>(bits >> kShift) - kBias, kStateFloor)};
  }

  __device__ friend Weight operator*(Weight a, Weight b) {
    return {a.mantissa * b.mantissa, a.exponent + b.exponent};
  }

  __device__ friend Weight operator+(Weight a, Weight b) {
    const int top = larger(a.exponent, b.exponent);
    const auto factor = [rise = kBias - top](int own) {
      return bit_cast<C>(static_cast<Bits>(__viaddmax_s32(own, rise, 0)) << kShift);
    };
    return {a.mantissa * factor(a.exponent) + b.mantissa * factor(b.exponent), top};
  }
};

}  // namespace sternway::cuda
