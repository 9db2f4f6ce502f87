#include "cuda/device/runtime.h"

#include <mutex>
#include <vector>

#include "base/check.h"
#include "cuda/device/allocators.h"
#include "cuda/device/status.h"
#include "cuda/device/upload.h"
#include "runtime/registry.h"

namespace sternway::cuda {
namespace {

class Runtime final : public DeviceRuntime {
 public:
  int device_count() override {
    std::call_once(probed_, [this] {
      int count = 0;
      probe_status_ = cudaGetDeviceCount(&count);
      const std::lock_guard lock(mutex_);
      for (int index = 0; probe_status_ == cudaSuccess && index < count; ++index)
        allocators_.push_back(make_allocator(index));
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

  Allocator& allocator(int index) override { return *allocators_[static_cast<std::size_t>(index)]; }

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
    for (const auto& each : allocators_) each->release_idle();
  }

 private:
  std::once_flag probed_;
  std::mutex mutex_;
  cudaError_t probe_status_ = cudaSuccess;
  std::vector<std::unique_ptr<DeviceAllocator>> allocators_;
};

int attribute(const Context& context, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, context.device.index), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace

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
