#pragma once

// The host's stand-in for src/cuda/device/hardware.cuh.
#include <cuda_runtime.h>

namespace sternway::cuda {

template <class T>
using GridParameter = const T&;

template <class T>
T* block_memory() {
  return static_cast<T*>(cuda_shim::shared_memory());
}

inline void sync_warps(int warps, const char* file = __builtin_FILE()) {
  cuda_shim::block_barrier(file, static_cast<unsigned>(warps) * 32);
}

using cuda_shim::finish_copies;
using cuda_shim::start_copy;

inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

float float_from_half(std::uint16_t bits);
std::uint32_t half_pair(float low, float high);
std::uint32_t bfloat_pair(float low, float high);

}  // namespace sternway::cuda
