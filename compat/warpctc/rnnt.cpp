// warp-transducer's C functions on sternway's RNN-T.
#include "rnnt.h"

#include "boundary.h"

namespace sternway::compat {
namespace {

void check_sizes(std::string_view op, int frames, int positions, int minibatch) {
  require_positive(op, "maxT", frames);
  require_positive(op, "maxU", positions);
  require_positive(op, "minibatch", minibatch);
}

/// The strides with which [B, T, U+1, V] views an array that is stored as [T, U+1, B, V].
Dims frame_major_strides(const Dims& shape) {
  const Dims stored = contiguous_strides({shape[1], shape[2], shape[0], shape[3]});
  return {stored[2], stored[0], stored[1], stored[3]};
}

template <class T>
rnntStatus_t compute(const T* activations, T* gradients, const int* labels, const int* label_lengths,
                     const int* input_lengths, int alphabet_size, int minibatch, T* costs,
                     const void* workspace, const rnntOptions& options) {
  return status_of<rnntStatus_t>([&] {
    const std::string_view op = "compute_rnnt_loss";
    check_sizes(op, options.maxT, options.maxU, minibatch);
    require_positive(op, "alphabet_size", alphabet_size);
    check_blank(op, options.blank_label, alphabet_size);
    require(op, "costs", costs);
    require(op, "workspace", workspace);

    const bool on_gpu = asks_for_gpu(op, options);
    const auto device_of = [&](const char* name, const void* pointer) {
      require(op, name, pointer);
      return on_gpu ? gpu_holding(op, name, pointer) : kCpu;
    };
    const Device device = device_of("activations", activations);
    const CallScope scope(device, options);

    // warp-transducer ignores `batch_first` on a GPU, so its callers need not have set it there.
    const Dims shape{minibatch, options.maxT, options.maxU, alphabet_size};
    const Dims strides =
        on_gpu || options.batch_first ? contiguous_strides(shape) : frame_major_strides(shape);
    const Tensor scores = borrowed(activations, shape, strides, device);
    const Tensor targets = borrowed(labels, {minibatch, options.maxU - 1},
                                    options.maxU > 1 ? device_of("labels", labels) : device);
    const Tensor frames = borrowed(input_lengths, {minibatch}, device_of("input_lengths", input_lengths));
    const Tensor lengths = borrowed(label_lengths, {minibatch}, device_of("label_lengths", label_lengths));
    const TransducerOptions rnnt{
        .blank = options.blank_label, .from_logits = on_gpu, .fastemit_lambda = options.fastemit_lambda};
    if (gradients == nullptr) {
      store_costs(rnnt_loss(scores, targets, frames, lengths, rnnt), costs);
      return;
    }
    const Tensor grad = borrowed(gradients, shape, strides, device_of("gradients", gradients));
    store_costs(rnnt_loss_and_grad(scores, targets, frames, lengths, rnnt, {{}, grad}).loss, costs);
  });
}

}  // namespace
}  // namespace sternway::compat

namespace compat = sternway::compat;

// NOLINTBEGIN(readability-identifier-naming): the names are warp-transducer's.

int get_warprnnt_version() { return 1; }

const char* rnntGetStatusString(rnntStatus_t status) {
  return compat::status_string(std::bit_cast<int>(status));
}

rnntStatus_t compute_rnnt_loss(const float* activations, float* gradients, const int* labels,
                               const int* label_lengths, const int* input_lengths, int alphabet_size,
                               int minibatch, float* costs, void* workspace, rnntOptions options) {
  return compat::compute(activations, gradients, labels, label_lengths, input_lengths, alphabet_size,
                         minibatch, costs, workspace, options);
}

rnntStatus_t compute_rnnt_loss_fp64(const double* activations, double* gradients, const int* labels,
                                    const int* label_lengths, const int* input_lengths, int alphabet_size,
                                    int minibatch, double* costs, void* workspace, rnntOptions options) {
  return compat::compute(activations, gradients, labels, label_lengths, input_lengths, alphabet_size,
                         minibatch, costs, workspace, options);
}

rnntStatus_t get_rnnt_workspace_size(int maxT, int maxU, int minibatch, bool /*gpu*/, size_t* size_bytes,
                                     size_t /*element_size*/) {
  return compat::status_of<rnntStatus_t>([&] {
    compat::check_sizes("get_rnnt_workspace_size", maxT, maxU, minibatch);
    compat::require("get_rnnt_workspace_size", "size_bytes", size_bytes);
    *size_bytes = compat::kWorkspaceBytes;
  });
}

// NOLINTEND(readability-identifier-naming)
