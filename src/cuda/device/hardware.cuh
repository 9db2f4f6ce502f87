#pragma once

// Everything in the kernels that only nvcc can compile. The tests replace this header to run them on the
// host.
#include <cuda_runtime.h>

#include <cstdint>

namespace sternway::cuda {

/// A large parameter that is `__grid_constant__`, of which the threads share one copy.
template <class T>
using GridParameter = T;

/// The block's shared memory, aligned to 16 bytes; the launch sets its size.
template <class T>
__device__ T* block_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<T*>(memory);
}

/// A barrier for `warps` warps of the block, when the others have left.
__device__ inline void sync_warps(int warps) { asm volatile("bar.sync 1, %0;" ::"r"(warps * 32) : "memory"); }

/// Starts a copy of 16 aligned bytes from global to shared memory that needs no register.
__device__ inline void start_copy(void* shared, const void* global) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global) : "memory");
#else
  *static_cast<uint4*>(shared) = *static_cast<const uint4*>(global);
#endif
}

/// Waits for this thread's copies; other threads see them after a barrier.
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// 2^x within 2 ULP, in one instruction; 0 below 2^-126.
__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline float float_from_half(std::uint16_t bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

/// Two floats rounded to nearest even, `low` in the low 16 bits.
__device__ inline std::uint32_t half_pair(float low, float high) {
  std::uint32_t pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %2; cvt.rn.f16.f32 b, %1; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(high), "f"(low));
#endif
  return pair;
}

__device__ inline std::uint32_t bfloat_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  std::uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto rounded = [](float x) {
    const std::uint32_t bits = __float_as_uint(x);
    return x != x ? 0x7FFFU : (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
  };
  return rounded(low) | rounded(high) << 16;
#endif
}

}  // namespace sternway::cuda
