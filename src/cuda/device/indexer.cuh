#pragma once

#include <bit>

#include "base/loop_nest.h"
#include "cuda/device/launch.cuh"

namespace sternway::cuda {

/// Division by a value that is known at launch, as a multiplication: the hardware's takes some eighty
/// instructions. With s = ceil(log2 d) and 2^64 + m = floor(2^(64 + s) / d) + 1, n / d = (n + high(n * m)) >>
/// s for n < 2^63.
struct Divisor {
  int64_t value = 1;
  std::uint64_t multiplier = 0;
  int shift = 0;

  Divisor() = default;
  explicit Divisor(int64_t divisor) : value(divisor) {
    if (divisor <= 1) return;
    __extension__ using Wide = unsigned __int128;
    const auto d = static_cast<std::uint64_t>(divisor);
    shift = static_cast<int>(std::bit_width(d - 1));
    multiplier = static_cast<std::uint64_t>((((Wide{1} << shift) - d) << 64) / d + 1);
  }

  struct Result {
    int64_t quotient;
    int64_t remainder;
  };

  /// For n >= 0.
  __device__ Result divide(int64_t n) const {
    const auto bits = static_cast<std::uint64_t>(n);
    const auto quotient = static_cast<int64_t>((bits + __umul64hi(bits, multiplier)) >> shift);
    return {quotient, n - quotient * value};
  }
};

/// The same for 0 <= n < 2^20 and 0 < d <= 2^11, as for positions within a tile.
struct SmallDivisor {
  int value = 1;
  unsigned multiplier = 1U << 31;

  SmallDivisor() = default;
  explicit SmallDivisor(int64_t divisor)
      : value(static_cast<int>(divisor)),
        multiplier(static_cast<unsigned>(ceil_div(int64_t{1} << 31, divisor))) {}

  __device__ int quotient(int n) const {
    return static_cast<int>(__umulhi(2U * static_cast<unsigned>(n), multiplier));
  }
};

template <int N>
struct Offsets {
  int64_t of[N];
};

/// A `LoopNest` as a kernel uses it: from a step number to each view's offset.
template <int N>
struct Indexer {
  int rank = 1;
  int64_t count = 0;
  Divisor extent[kMaxRank];
  int64_t stride[kMaxRank][N] = {};

  Indexer() = default;
  explicit Indexer(const LoopNest<N>& nest) : rank(nest.rank), count(nest.count()) {
    for (int loop = 0; loop < rank; ++loop) {
      if (loop > 0) extent[loop] = Divisor(nest.extent[loop]);
      for (int view = 0; view < N; ++view) stride[loop][view] = nest.stride[view][loop];
    }
  }

  __device__ Offsets<N> at(int64_t index) const {
    Offsets<N> offsets{};
#pragma unroll 1
    for (int loop = rank - 1; loop > 0; --loop) {
      const auto [outer, position] = extent[loop].divide(index);
      for (int view = 0; view < N; ++view) offsets.of[view] += position * stride[loop][view];
      index = outer;
    }
    for (int view = 0; view < N; ++view) offsets.of[view] += index * stride[0][view];
    return offsets;
  }
};

}  // namespace sternway::cuda
