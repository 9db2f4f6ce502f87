// The shim's device: its memory, its properties and its conversions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <map>

#include "cuda/device/hardware.cuh"

namespace {

constexpr std::size_t kGuardBytes = 256;
constexpr unsigned char kPoison = 0xFF;

std::map<void*, std::size_t>& allocations() {
  static auto* const sizes = new std::map<void*, std::size_t>;
  return *sizes;
}

// Like a real device's, a fault is reported by later calls.
bool memory_overrun = false;

/// The bits of `x` rounded to nearest even in a 16-bit format with `fraction` bits after the point.
std::uint32_t rounded_to_16_bits(float x, int fraction) {
  const int bias = (1 << (14 - fraction)) - 1;
  const std::uint32_t sign = std::signbit(x) ? 0x8000 : 0;
  const auto infinity = static_cast<std::uint32_t>(2 * bias + 1) << fraction;
  if (std::isnan(x)) return 0x7FFF;
  if (std::isinf(x)) return sign | infinity;
  const int exponent = std::max(std::ilogb(x), 1 - bias);
  const auto steps =
      static_cast<std::uint32_t>(std::nearbyint(std::ldexp(std::fabs(x), fraction - exponent)));
  return sign | std::min((static_cast<std::uint32_t>(exponent + bias - 1) << fraction) + steps, infinity);
}

}  // namespace

namespace sternway::cuda {

float float_from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const float finite =
      std::ldexp(static_cast<float>(exponent == 0 ? fraction : fraction + 1024), std::max(exponent, 1) - 25);
  const float magnitude = exponent < 31 ? finite : fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

std::uint32_t half_pair(float low, float high) {
  return rounded_to_16_bits(low, 10) | rounded_to_16_bits(high, 10) << 16;
}

std::uint32_t bfloat_pair(float low, float high) {
  return rounded_to_16_bits(low, 7) | rounded_to_16_bits(high, 7) << 16;
}

}  // namespace sternway::cuda

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) return "out of memory";
  return status == cudaErrorInvalidConfiguration ? "invalid launch shape"
                                                 : "a kernel deadlocked or wrote out of bounds";
}

cudaError_t cudaMalloc(void** buffer, std::size_t bytes) {
  if (posix_memalign(buffer, 256, bytes + kGuardBytes) != 0) return cudaErrorMemoryAllocation;
  std::memset(*buffer, kPoison, bytes + kGuardBytes);
  allocations()[*buffer] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* buffer) {
  const auto* const guard =
      static_cast<const unsigned char*>(buffer) + allocations().extract(buffer).mapped();
  memory_overrun = memory_overrun || std::count(guard, guard + kGuardBytes, kPoison) != kGuardBytes;
  std::free(buffer);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** buffer, std::size_t bytes, cudaMemPool_t /*pool*/,
                                    cudaStream_t /*stream*/) {
  return cudaMalloc(buffer, bytes);
}

cudaError_t cudaFreeAsync(void* buffer, cudaStream_t /*stream*/) { return cudaFree(buffer); }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status =
      stream == cuda_shim::capturing_stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t /*stream*/) {
  std::memcpy(target, source, bytes);
  return std::exchange(memory_overrun, false) ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* available, std::size_t* total) {
  *available = *total = std::size_t{8} << 30;
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  *pool = &allocations();
  return properties->location.id == 0 ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(cuda_shim::contexts.size());
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = cuda_shim::current_context == &cuda_shim::contexts[1] ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  cuda_shim::current_context = &cuda_shim::contexts.at(index);
  cuda_shim::current_context->created = true;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  // Few multiprocessors, so that small cases are both split among blocks and not.
  *value = attribute == cudaDevAttrMultiProcessorCount ? 3 : cuda_shim::kSharedLimit;
  if (attribute == cudaDevAttrMemoryPoolsSupported) *value = index == 0 ? 1 : 0;
  return cudaSuccess;
}
