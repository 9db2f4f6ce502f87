#pragma once

// Reductions across threads, in an order that depends only on the launch.
#include "cuda/device/packet.cuh"

namespace sternway::cuda {

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaN.
struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ double operator()(double a, double b) const { return fmax(a, b); }
};

/// Combines `value` over each aligned run of `lanes` lanes, a power of two. The whole warp must call it.
template <class T, class Combine>
__device__ T reduce_lanes(T value, int lanes, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance < lanes) value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// The shared memory that one `reduce_group` over a block needs.
inline constexpr int64_t kReduceBytes = kWarp * 8;

/// Combines `value` over a group of threads: up to 32 lanes as above, or else the whole block, which uses
/// slot `slot` of the shared memory. A slot is free again after the block's next barrier.
template <class T, class Combine>
__device__ T reduce_group(T value, int group, int slot, T identity, Combine combine) {
  value = reduce_lanes(value, group, combine);
  if (group <= kWarp) return value;
  T* const of_warps = reinterpret_cast<T*>(block_memory<char>() + slot * kReduceBytes);
  const int lane = thread_index() % kWarp;
  if (lane == 0) of_warps[thread_index() / kWarp] = value;
  __syncthreads();
  return reduce_lanes(lane < group / kWarp ? of_warps[lane] : identity, kWarp, combine);
}

}  // namespace sternway::cuda
