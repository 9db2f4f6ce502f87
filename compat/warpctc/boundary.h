#pragma once

// What warp-ctc's and warp-transducer's C functions share: statuses, checks, devices and threads.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <new>
#include <string_view>

#include "base/check.h"
#include "sternway/sternway.h"

#ifdef STERNWAY_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace sternway::compat {

// Callers allocate this much and some refuse 0.
constexpr std::size_t kWorkspaceBytes = 64;

/// Both interfaces number their statuses in this way.
enum class Status : std::uint8_t { success, out_of_memory, invalid_value, execution_failed, unknown_error };

/// Runs `work`, and gives its outcome as the interface's `CStatus`. The reason for a failure goes to stderr.
template <class CStatus, class Work>
CStatus status_of(const Work& work) noexcept {
  const auto report = [](Status status, const char* reason) {
    static_cast<void>(std::fprintf(stderr, "sternway: %s\n", reason));
    return static_cast<CStatus>(status);
  };
  try {
    work();
    return static_cast<CStatus>(Status::success);
  } catch (const MemoryError& error) {
    return report(Status::out_of_memory, error.what());
  } catch (const DeviceError& error) {
    return report(Status::execution_failed, error.what());
  } catch (const Error& error) {
    return report(Status::invalid_value, error.what());
  } catch (const std::bad_alloc&) {
    return report(Status::out_of_memory, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(Status::unknown_error, error.what());
  } catch (...) {
    return report(Status::unknown_error, "an operator threw an unknown exception");
  }
}

inline const char* status_string(int status) {
  switch (status) {
    case static_cast<int>(Status::success):
      return "no error";
    case static_cast<int>(Status::out_of_memory):
      return "out of memory";
    case static_cast<int>(Status::invalid_value):
      return "invalid value";
    case static_cast<int>(Status::execution_failed):
      return "execution failed";
    default:
      return "unknown error";
  }
}

inline void require(std::string_view op, const char* name, const void* pointer) {
  if (pointer == nullptr) fail(op, name, " is null");
}

inline void require_positive(std::string_view op, const char* name, int value) {
  if (value <= 0) fail(op, name, " is ", value, ", but must be positive");
}

inline void check_blank(std::string_view op, int blank, int alphabet_size) {
  if (blank < 0 || blank >= alphabet_size) {
    fail(op, "options.blank_label is ", blank, ", but must be in [0, ", alphabet_size, ")");
  }
}

/// Whether `options.loc` names the GPU. It is read as an integer, since a C caller can store any value in it.
template <class Options>
bool asks_for_gpu(std::string_view op, const Options& options) {
  const auto location = std::bit_cast<int>(options.loc);
  if (location != 0 && location != 1) {
    fail(op, "options.loc is ", location, ", but must be 0 for the CPU or 1 for the GPU");
  }
  return location == 1;
}

inline Device gpu_holding([[maybe_unused]] std::string_view op, [[maybe_unused]] const char* name,
                          [[maybe_unused]] const void* pointer) {
  Device device = parse_device("cuda");  // throws the reason when there is none
#ifdef STERNWAY_WITH_CUDA
  cudaPointerAttributes attributes{};
  if (const cudaError_t status = cudaPointerGetAttributes(&attributes, pointer); status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // or the next launch would report it again
    fail<DeviceError>(op, "cudaPointerGetAttributes failed: ", cudaGetErrorString(status));
  }
  if (attributes.type == cudaMemoryTypeUnregistered) {
    fail(op, name, " is in host memory, but options.loc names the GPU");
  }
  device.index = attributes.device;
#endif
  return device;
}

/// At most `limit` threads of another executor.
class LimitedExecutor final : public Executor {
 public:
  LimitedExecutor(Executor& pool, unsigned limit) : pool_(pool), limit_(limit == 0 ? INT64_MAX : limit) {}

  int concurrency() const override {
    return static_cast<int>(std::min<int64_t>(pool_.concurrency(), limit_));
  }

  void run(int64_t count, Task task, void* closure) override {
    std::atomic<int64_t> next{0};
    auto drain = [&] {
      for (int64_t index = next++; index < count; index = next++) task(closure, index);
    };
    pool_.run(
        std::min<int64_t>(concurrency(), count),
        [](void* work, int64_t) { (*static_cast<decltype(drain)*>(work))(); }, &drain);
  }

 private:
  Executor& pool_;
  int64_t limit_;
};

/// While it lives, operators run on `device`, with the stream or the thread limit that the options give.
class CallScope {
 public:
  template <class Options>
  CallScope(Device device, const Options& options)
      : threads_(*current_context().executor, device == kCpu ? options.num_threads : 1),
        scope_({device, device == kCpu ? nullptr : options.stream, &threads_}) {}

 private:
  LimitedExecutor threads_;
  ContextScope scope_;
};

template <class T>
Tensor borrowed(const T* data, const Dims& shape, const Dims& strides, Device device) {
  return Tensor::borrow({.buffer = const_cast<T*>(data),
                         .dtype = dtype_of<T>(),
                         .device = device,
                         .shape = shape,
                         .strides = strides});
}

template <class T>
Tensor borrowed(const T* data, const Dims& shape, Device device = kCpu) {
  return borrowed(data, shape, contiguous_strides(shape), device);
}

/// Copies the losses to the host, which on a GPU waits for the stream.
template <class T>
void store_costs(const Tensor& loss, T* costs) {
  std::copy_n(loss.to(kCpu).template data<T>(), loss.numel(), costs);
}

}  // namespace sternway::compat
