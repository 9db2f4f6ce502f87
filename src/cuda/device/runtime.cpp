#include "cuda/device/runtime.h"

#include <deque>
#include <mutex>

#include "base/check.h"
#include "cuda/device/status.h"
#include "cuda/device/upload.h"
#include "runtime/registry.h"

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
class PoolAllocator final : public Allocator {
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

  void empty_cache() {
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

class Runtime final : public DeviceRuntime {
 public:
  int device_count() override {
    std::call_once(probed_, [this] {
      int count = 0;
      probe_status_ = cudaGetDeviceCount(&count);
      const std::lock_guard lock(mutex_);
      for (int index = 0; probe_status_ == cudaSuccess && index < count; ++index)
        allocators_.emplace_back(index);
    });
    return static_cast<int>(allocators_.size());
  }

  void require(int index) override {
    const int count = device_count();
    if (index >= 0 && index < count) return;
    throw DeviceError(join("cuda:", index, " is not available: ",
                           probe_status_ == cudaSuccess
                               ? join("the driver shows ", count, " devices")
                               : join("no usable NVIDIA driver and GPU were found (cudaGetDeviceCount: ",
                                      cudaGetErrorString(probe_status_), ")")));
  }

  Allocator& allocator(int index) override { return allocators_[static_cast<std::size_t>(index)]; }

  void write(const Context& context, const View& view, const void* source) override {
    void* const target = view.data();
    const std::size_t bytes = bytes_of(view);
    constexpr std::size_t kLargestWithoutWait = 64 << 10;
    const DeviceGuard guard(context.device.index);
    if (bytes <= kLargestWithoutWait) return upload(context, target, source, bytes);
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice, stream_of(context)),
          "cudaMemcpyAsync");
    synchronize(context);  // a pinned source is read only when the stream gets there
  }

  void read(const Context& context, void* target, const View& source) override {
    const DeviceGuard guard(context.device.index);
    check(
        cudaMemcpyAsync(target, source.data(), bytes_of(source), cudaMemcpyDeviceToHost, stream_of(context)),
        "cudaMemcpyAsync");
    synchronize(context);
  }

  void synchronize(const Context& context) override {
    const DeviceGuard guard(context.device.index);
    check(cudaStreamSynchronize(stream_of(context)), "cudaStreamSynchronize");
  }

  void wait_stream(int index, void* waiting, void* awaited) override {
    const DeviceGuard guard(index);
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    const cudaError_t recorded = cudaEventRecord(event, static_cast<cudaStream_t>(awaited));
    const cudaError_t queued = recorded == cudaSuccess
                                   ? cudaStreamWaitEvent(static_cast<cudaStream_t>(waiting), event, 0)
                                   : recorded;
    const cudaError_t destroyed = cudaEventDestroy(event);
    check(recorded, "cudaEventRecord");
    check(queued, "cudaStreamWaitEvent");
    check(destroyed, "cudaEventDestroy");
  }

  // Does not probe, so that a program that never used a GPU does not load the driver here.
  void empty_cache() override {
    const std::lock_guard lock(mutex_);
    for (PoolAllocator& each : allocators_) each.empty_cache();
  }

 private:
  std::once_flag probed_;
  std::mutex mutex_;
  cudaError_t probe_status_ = cudaSuccess;
  std::deque<PoolAllocator> allocators_;
};

int attribute(const Context& context, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, context.device.index), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace

void throw_status(cudaError_t status, const char* call) {
  cudaGetLastError();  // or the next caller of this function, in any library, would get our error
  const std::string message = join(call, " failed: ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw MemoryError(message);
  throw DeviceError(message);
}

/// The runtime touches the driver only when it is first asked about a device. It is never destroyed.
void register_runtime(Registry& registry) {
  static auto* const runtime = new Runtime;
  registry.add_runtime(Backend::cuda, *runtime);
}

int multiprocessor_count(const Context& context) {
  return attribute(context, cudaDevAttrMultiProcessorCount);
}

int shared_memory_limit(const Context& context) {
  return attribute(context, cudaDevAttrMaxSharedMemoryPerBlockOptin);
}

}  // namespace sternway::cuda
