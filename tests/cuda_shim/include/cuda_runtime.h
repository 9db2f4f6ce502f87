#pragma once

// As much of CUDA as the kernels use, on the host, for tests only. It checks indexing and synchronisation; it
// says nothing about speed or the GPU's memory model. The names are CUDA's.

// NOLINTBEGIN(readability-identifier-naming)
#include <math.h>  // NOLINT(modernize-deprecated-headers): device code calls the float overloads unqualified

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <tuple>
#include <utility>

#include "driver.h"
#include "scheduler.h"

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __syncthreads() ::cuda_shim::block_barrier(__FILE__, 0)
#define __syncthreads_or(vote) ::cuda_shim::block_barrier(__FILE__, 0, (vote) != 0)

struct Coordinate {
  const unsigned& x;
};
inline constexpr Coordinate threadIdx{cuda_shim::position.thread};
inline constexpr Coordinate blockIdx{cuda_shim::position.block};
inline constexpr Coordinate blockDim{cuda_shim::position.threads};

struct dim3 {
  unsigned x;
  dim3(unsigned first = 1) : x(first) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, unsigned source) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = cuda_shim::shuffle(bits, source);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ static_cast<unsigned>(distance));
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane >= distance ? lane - distance : lane);
}
inline void __syncwarp() { cuda_shim::shuffle(0, 0); }

// Only integers have atomics here, so a floating-point one, whose order would show in the result, cannot
// compile.
template <std::integral T>
T atomicAdd(T* place, T value) {
  return std::exchange(*place, *place + value);
}
inline int atomicExch(int* place, int value) { return std::exchange(*place, value); }
inline int atomicCAS(int* place, int expected, int value) {
  return std::exchange(*place, *place == expected ? value : *place);
}

inline int __viaddmax_s32(int a, int b, int c) { return a + b > c ? a + b : c; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, int shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift);
}
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned>(std::uint64_t{a} * b >> 32); }
inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorLaunchFailure,
  cudaErrorNotSupported,
  cudaErrorNoKernelImageForDevice,
  cudaErrorUnsupportedPtxVersion
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed };
enum {
  cudaMemAllocationTypePinned,
  cudaMemLocationTypeDevice,
  cudaMemPoolAttrReleaseThreshold,
  cudaEventDisableTiming,
  cudaFuncAttributeMaxDynamicSharedMemorySize,
};
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
  cudaDevAttrMemoryPoolsSupported
};
using cudaStream_t = void*;
using cudaEvent_t = void*;
using cudaMemPool_t = void*;

struct cudaMemPoolProps {
  int allocType;
  struct {
    int type, id;
  } location;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  std::size_t dynamicSmemBytes;
  cudaStream_t stream;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  using Copies = std::tuple<std::remove_cvref_t<Parameters>...>;
  static_assert(sizeof(Copies) <= 32764, "CUDA's limit on the arguments of a kernel");
  const unsigned threads = config->blockDim.x;
  if (config->gridDim.x == 0 || threads == 0 || threads > 1024 ||
      config->dynamicSmemBytes > cuda_shim::kSharedLimit) {
    return cudaErrorInvalidConfiguration;
  }
  const Copies parameters(arguments...);
  const bool sound = cuda_shim::run_grid(config->gridDim.x, threads, config->dynamicSmemBytes,
                                         [&] { std::apply(kernel, parameters); });
  return sound ? cudaSuccess : cudaErrorLaunchFailure;
}

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaMallocFromPoolAsync(void** buffer, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaFreeAsync(void* buffer, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total);
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* index);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaMalloc(void** buffer, std::size_t bytes);
cudaError_t cudaFree(void* buffer);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index);

// All work is done when its call returns, so these have nothing to do.
inline constexpr auto cudaGetLastError = [](auto...) { return cudaSuccess; };
inline constexpr auto cudaFuncSetAttribute = cudaGetLastError;
inline constexpr auto cudaDeviceSynchronize = cudaGetLastError;
inline constexpr auto cudaStreamSynchronize = cudaGetLastError;
inline constexpr auto cudaStreamWaitEvent = cudaGetLastError;
inline constexpr auto cudaEventCreateWithFlags = cudaGetLastError;
inline constexpr auto cudaEventRecord = cudaGetLastError;
inline constexpr auto cudaEventDestroy = cudaGetLastError;
inline constexpr auto cudaMemPoolTrimTo = cudaGetLastError;
inline constexpr auto cudaMemPoolSetAttribute = cudaGetLastError;
inline constexpr auto cudaThreadExchangeStreamCaptureMode = cudaGetLastError;
// NOLINTEND(readability-identifier-naming)
