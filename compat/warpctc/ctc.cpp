// warp-ctc's C functions on sternway's CTC.
#include "ctc.h"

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

namespace sternway {
namespace {

// Callers allocate this much and some refuse 0.
constexpr std::size_t kWorkspaceBytes = 64;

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

template <class Work>
ctcStatus_t status_of(const Work& work) noexcept {
  const auto report = [](ctcStatus_t status, const char* reason) {
    static_cast<void>(std::fprintf(stderr, "sternway: %s\n", reason));
    return status;
  };
  try {
    work();
    return CTC_STATUS_SUCCESS;
  } catch (const MemoryError& error) {
    return report(CTC_STATUS_MEMOPS_FAILED, error.what());
  } catch (const DeviceError& error) {
    return report(CTC_STATUS_EXECUTION_FAILED, error.what());
  } catch (const Error& error) {
    return report(CTC_STATUS_INVALID_VALUE, error.what());
  } catch (const std::bad_alloc&) {
    return report(CTC_STATUS_MEMOPS_FAILED, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(CTC_STATUS_UNKNOWN_ERROR, error.what());
  }
}

void require(std::string_view op, const char* name, const void* pointer) {
  if (pointer == nullptr) fail(op, name, " is null");
}

struct BatchSize {
  int64_t frames = 0;
  int64_t labels = 0;
};

BatchSize checked_batch(std::string_view op, const int* label_lengths, const int* input_lengths,
                        int alphabet_size, int minibatch, const ctcOptions& options) {
  require(op, "label_lengths", label_lengths);
  require(op, "input_lengths", input_lengths);
  if (alphabet_size <= 0) fail(op, "alphabet_size is ", alphabet_size, ", but must be positive");
  if (minibatch <= 0) fail(op, "minibatch is ", minibatch, ", but must be positive");
  // Read as an integer, since a C caller can store any value in the enumeration.
  if (const auto location = std::bit_cast<int>(options.loc); location != CTC_CPU && location != CTC_GPU) {
    fail(op, "options.loc is ", location, ", but must be CTC_CPU or CTC_GPU");
  }
  BatchSize size;
  for (int i = 0; i < minibatch; ++i) {
    if (input_lengths[i] < 0) fail(op, "input_lengths[", i, "] is ", input_lengths[i], ", which is negative");
    if (label_lengths[i] < 0) fail(op, "label_lengths[", i, "] is ", label_lengths[i], ", which is negative");
    size.frames = std::max<int64_t>(size.frames, input_lengths[i]);
    size.labels += label_lengths[i];
  }
  return size;
}

Device gpu_holding([[maybe_unused]] std::string_view op, [[maybe_unused]] const void* activations) {
  Device device = parse_device("cuda");  // throws the reason when there is none
#ifdef STERNWAY_WITH_CUDA
  cudaPointerAttributes attributes{};
  if (const cudaError_t status = cudaPointerGetAttributes(&attributes, activations); status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());  // or the next launch would report it again
    fail<DeviceError>(op, "cudaPointerGetAttributes failed: ", cudaGetErrorString(status));
  }
  if (attributes.type == cudaMemoryTypeUnregistered) {
    fail(op, "activations is in host memory, but options.loc is CTC_GPU");
  }
  device.index = attributes.device;
#endif
  return device;
}

template <class T>
Tensor borrowed(const T* data, const Dims& shape, Device device = kCpu) {
  return Tensor::borrow({.buffer = const_cast<T*>(data),
                         .dtype = dtype_of<T>(),
                         .device = device,
                         .shape = shape,
                         .strides = contiguous_strides(shape)});
}

template <class T>
ctcStatus_t compute(const T* activations, T* gradients, const int* flat_labels, const int* label_lengths,
                    const int* input_lengths, int alphabet_size, int minibatch, T* costs,
                    const void* workspace, const ctcOptions& options) {
  return status_of([&] {
    const std::string_view op = "compute_ctc_loss";
    const BatchSize size = checked_batch(op, label_lengths, input_lengths, alphabet_size, minibatch, options);
    require(op, "activations", activations);
    require(op, "costs", costs);
    require(op, "workspace", workspace);
    if (size.labels > 0) require(op, "flat_labels", flat_labels);
    if (options.blank_label < 0 || options.blank_label >= alphabet_size) {
      fail(op, "options.blank_label is ", options.blank_label, ", but must be in [0, ", alphabet_size, ")");
    }

    const bool on_gpu = options.loc == CTC_GPU;
    const Device device = on_gpu ? gpu_holding(op, activations) : kCpu;
    LimitedExecutor threads(*current_context().executor, on_gpu ? 1 : options.num_threads);
    const ContextScope scope({device, on_gpu ? options.stream : nullptr, &threads});

    const Dims shape{size.frames, minibatch, alphabet_size};
    const Tensor logits = borrowed(activations, shape, device);
    const Tensor targets = borrowed(flat_labels, {size.labels});
    const Tensor frames = borrowed(input_lengths, {minibatch});
    const Tensor labels = borrowed(label_lengths, {minibatch});
    const CtcOptions ctc{.blank = options.blank_label, .zero_infinity = true};
    const Tensor loss = gradients == nullptr ? ctc_loss(logits, targets, frames, labels, ctc)
                                             : ctc_loss_and_grad(logits, targets, frames, labels, ctc,
                                                                 {{}, borrowed(gradients, shape, device)})
                                                   .loss;
    std::copy_n(loss.to(kCpu).template data<T>(), minibatch, costs);
  });
}

}  // namespace
}  // namespace sternway

// NOLINTBEGIN(readability-identifier-naming): the names are warp-ctc's.

int get_warpctc_version() { return 2; }

const char* ctcGetStatusString(ctcStatus_t status) {
  switch (std::bit_cast<int>(status)) {
    case CTC_STATUS_SUCCESS:
      return "no error";
    case CTC_STATUS_MEMOPS_FAILED:
      return "out of memory";
    case CTC_STATUS_INVALID_VALUE:
      return "invalid value";
    case CTC_STATUS_EXECUTION_FAILED:
      return "execution failed";
    default:
      return "unknown error";
  }
}

ctcStatus_t compute_ctc_loss(const float* activations, float* gradients, const int* flat_labels,
                             const int* label_lengths, const int* input_lengths, int alphabet_size,
                             int minibatch, float* costs, void* workspace, ctcOptions options) {
  return sternway::compute(activations, gradients, flat_labels, label_lengths, input_lengths, alphabet_size,
                           minibatch, costs, workspace, options);
}

ctcStatus_t compute_ctc_loss_double(const double* activations, double* gradients, const int* flat_labels,
                                    const int* label_lengths, const int* input_lengths, int alphabet_size,
                                    int minibatch, double* costs, void* workspace, ctcOptions options) {
  return sternway::compute(activations, gradients, flat_labels, label_lengths, input_lengths, alphabet_size,
                           minibatch, costs, workspace, options);
}

ctcStatus_t get_workspace_size(const int* label_lengths, const int* input_lengths, int alphabet_size,
                               int minibatch, ctcOptions options, size_t* size_bytes) {
  return sternway::status_of([&] {
    sternway::checked_batch("get_workspace_size", label_lengths, input_lengths, alphabet_size, minibatch,
                            options);
    sternway::require("get_workspace_size", "size_bytes", size_bytes);
    *size_bytes = sternway::kWorkspaceBytes;
  });
}

ctcStatus_t get_workspace_size_double(const int* label_lengths, const int* input_lengths, int alphabet_size,
                                      int minibatch, ctcOptions options, size_t* size_bytes) {
  return get_workspace_size(label_lengths, input_lengths, alphabet_size, minibatch, options, size_bytes);
}

// NOLINTEND(readability-identifier-naming)
