#pragma once

#include <cstddef>

#include "base/portable.h"
#include "cuda/device/hardware.cuh"
#include "cuda/device/runtime.h"
#include "cuda/device/status.h"

namespace sternway::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFFU;
/// Every supported GPU gives a block this much shared memory without being asked.
inline constexpr int64_t kSharedBytes = 48 << 10;

struct Grid {
  int64_t blocks;
  int64_t threads;
  int64_t shared_bytes = 0;
};

/// Queues `kernel` on the context's stream; errors call it `name`.
template <class... Parameters, class... Arguments>
void launch(const Context& context, const char* name, void (*kernel)(Parameters...), const Grid& grid,
            const Arguments&... arguments) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) throw_status(cudaErrorInvalidConfiguration, name);
  if (grid.shared_bytes > kSharedBytes) {
    // Always the same value, so that threads that launch one kernel cannot undo each other's request.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shared_memory_limit(context)),
          name);
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(static_cast<unsigned>(grid.threads));
  config.dynamicSmemBytes = static_cast<std::size_t>(grid.shared_bytes);
  config.stream = stream_of(context);
  check(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int block_threads() { return static_cast<int>(blockDim.x); }
__device__ inline int64_t block_index() { return blockIdx.x; }

template <class T>
STERNWAY_HOST_DEVICE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
STERNWAY_HOST_DEVICE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace sternway::cuda
