#pragma once

// For plain reductions that give each row a block.
#include <bit>

#include "cuda/device/reduce.cuh"

namespace sternway::cuda {

inline constexpr int kMostRowBlockThreads = 256;

/// Each thread gets about four elements, and the block has `reductions` slots for `reduce_group`.
inline Grid block_per_row(int64_t rows, int64_t length, int reductions) {
  const auto wanted = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(length / 4)));
  return {rows, larger<int64_t>(smaller<int64_t>(wanted, kMostRowBlockThreads), kWarp),
          reductions * kReduceBytes};
}

}  // namespace sternway::cuda
