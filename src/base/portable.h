#pragma once

#include <cstdint>

/// Marks a function that both host code and CUDA kernels call.
#ifdef __CUDACC__
#define STERNWAY_HOST_DEVICE __host__ __device__
#else
#define STERNWAY_HOST_DEVICE
#endif

/// Marks one that the CPU's vector loops call as well. It leaves no copy for the linker to share between
/// instruction sets.
#define STERNWAY_EVERYWHERE [[gnu::always_inline]] STERNWAY_HOST_DEVICE inline

/// Keeps a GPU from unrolling a loop over an array that is larger than a thread's registers.
#ifdef __CUDA_ARCH__
#define STERNWAY_ROLLED_ON_DEVICE _Pragma("unroll 1")
#else
#define STERNWAY_ROLLED_ON_DEVICE
#endif

namespace sternway {

using std::int64_t;

/// For a >= 0 and b > 0.
STERNWAY_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) { return a == 0 ? 0 : (a - 1) / b + 1; }
STERNWAY_HOST_DEVICE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace sternway
