#include "cuda/device/allocators.h"

#include <mutex>

#include "base/check.h"
#include "cuda/device/status.h"
#include "runtime/block_cache.h"

namespace sternway::cuda {
namespace {

/// Lets this thread make calls that queue nothing, such as making a pool, while some stream is being
/// captured.
class CaptureExemption {
 public:
  CaptureExemption() {
    check(cudaThreadExchangeStreamCaptureMode(&mode_), "cudaThreadExchangeStreamCaptureMode");
  }
  ~CaptureExemption() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  CaptureExemption(const CaptureExemption&) = delete;
  CaptureExemption& operator=(const CaptureExemption&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// A stream-ordered pool of our own: it never waits, can be captured, and leaves the host's pools alone.
class PoolAllocator final : public DeviceAllocator {
 public:
  explicit PoolAllocator(int index) : index_(index) {}

  void* allocate(std::size_t bytes, void* stream) override {
    const DeviceGuard guard(index_);
    create_pool();
    void* buffer = nullptr;
    // Asked for more than the device has, the pool maps all that is free before it gives up.
    const cudaError_t status =
        bytes > capacity_ ? cudaErrorMemoryAllocation
                          : cudaMallocFromPoolAsync(&buffer, bytes, pool_, static_cast<cudaStream_t>(stream));
    if (status != cudaSuccess) {
      throw_status(status, join("cudaMallocFromPoolAsync of ", bytes, " bytes on cuda:", index_).c_str());
    }
    return buffer;
  }

  void deallocate(void* buffer, std::size_t /*bytes*/, void* stream) noexcept override {
    try {
      const DeviceGuard guard(index_);
      check(cudaFreeAsync(buffer, static_cast<cudaStream_t>(stream)), "cudaFreeAsync");
    } catch (const std::exception&) {
      // The driver has shut down or the context is lost, and the memory went with it.
    }
  }

  void release_idle() override {
    const std::lock_guard lock(mutex_);
    if (pool_ == nullptr) return;
    const DeviceGuard guard(index_);
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");  // frees that are still queued cannot be trimmed
    check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
  }

 private:
  void create_pool() {
    const std::lock_guard lock(mutex_);
    if (pool_ != nullptr) return;
    const CaptureExemption exemption;
    std::size_t available = 0;
    check(cudaMemGetInfo(&available, &capacity_), "cudaMemGetInfo");
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = index_;
    check(cudaMemPoolCreate(&pool_, &properties), "cudaMemPoolCreate");
    std::uint64_t kept = capacity_ / 8;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &kept), "cudaMemPoolSetAttribute");
  }

  int index_;
  std::mutex mutex_;
  cudaMemPool_t pool_ = nullptr;
  std::size_t capacity_ = 0;
};

/// Blocks from cudaMalloc, whose cudaFree waits for the device.
class PlainBlocks final : public BlockCache {
 public:
  explicit PlainBlocks(int index) : BlockCache(cache_limit_setting()), index_(index) {}

 private:
  void* obtain(std::size_t bytes, void* /*stream*/) override {
    const DeviceGuard guard(index_);
    void* buffer = nullptr;
    if (const cudaError_t status = cudaMalloc(&buffer, bytes); status != cudaSuccess)
      throw_status(status, join("cudaMalloc of ", bytes, " bytes on cuda:", index_).c_str());
    return buffer;
  }

  void release(void* buffer, std::size_t /*bytes*/) noexcept override {
    try {
      const DeviceGuard guard(index_);
      const CaptureExemption exemption;
      check(cudaFree(buffer), "cudaFree");
    } catch (const std::exception&) {
      // The driver has shut down or the context is lost, and the memory went with it.
    }
  }

  int index_;
};

/// For a GPU without memory pools, such as a vGPU slice.
class PlainAllocator final : public DeviceAllocator {
 public:
  explicit PlainAllocator(int index) : index_(index), blocks_(index) {}

  void* allocate(std::size_t bytes, void* stream) override {
    const DeviceGuard guard(index_);
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capture), "cudaStreamIsCapturing");
    // The graph would go on using a block after the cache had given it to someone else.
    if (capture != cudaStreamCaptureStatusNone) {
      throw DeviceError(join("cuda:", index_,
                             " has no memory pools, so a call that allocates cannot be captured ",
                             "in a graph unless the host lends its allocator, as sternway.torch does"));
    }
    return blocks_.allocate(bytes, stream);
  }

  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override {
    blocks_.deallocate(buffer, bytes, stream);
  }

  void release_idle() override { blocks_.empty_cache(); }

 private:
  int index_;
  PlainBlocks blocks_;
};

}  // namespace

std::unique_ptr<DeviceAllocator> make_allocator(int index) {
  int has_pools = 0;
  if (cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, index) != cudaSuccess)
    cudaGetLastError();
  if (has_pools != 0) return std::make_unique<PoolAllocator>(index);
  return std::make_unique<PlainAllocator>(index);
}

}  // namespace sternway::cuda
