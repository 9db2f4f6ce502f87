// warp-ctc's C functions on sternway's CTC.
#include "ctc.h"

#include "boundary.h"

namespace sternway::compat {
namespace {

struct BatchSize {
  int64_t frames = 0;
  int64_t labels = 0;
};

BatchSize checked_batch(std::string_view op, const int* label_lengths, const int* input_lengths,
                        int alphabet_size, int minibatch, const ctcOptions& options) {
  require(op, "label_lengths", label_lengths);
  require(op, "input_lengths", input_lengths);
  require_positive(op, "alphabet_size", alphabet_size);
  require_positive(op, "minibatch", minibatch);
  asks_for_gpu(op, options);
  BatchSize size;
  for (int i = 0; i < minibatch; ++i) {
    if (input_lengths[i] < 0) fail(op, "input_lengths[", i, "] is ", input_lengths[i], ", which is negative");
    if (label_lengths[i] < 0) fail(op, "label_lengths[", i, "] is ", label_lengths[i], ", which is negative");
    size.frames = std::max<int64_t>(size.frames, input_lengths[i]);
    size.labels += label_lengths[i];
  }
  return size;
}

template <class T>
ctcStatus_t compute(const T* activations, T* gradients, const int* flat_labels, const int* label_lengths,
                    const int* input_lengths, int alphabet_size, int minibatch, T* costs,
                    const void* workspace, const ctcOptions& options) {
  return status_of<ctcStatus_t>([&] {
    const std::string_view op = "compute_ctc_loss";
    const BatchSize size = checked_batch(op, label_lengths, input_lengths, alphabet_size, minibatch, options);
    require(op, "activations", activations);
    require(op, "costs", costs);
    require(op, "workspace", workspace);
    if (size.labels > 0) require(op, "flat_labels", flat_labels);
    check_blank(op, options.blank_label, alphabet_size);

    const Device device = asks_for_gpu(op, options) ? gpu_holding(op, "activations", activations) : kCpu;
    const CallScope scope(device, options);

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
    store_costs(loss, costs);
  });
}

}  // namespace
}  // namespace sternway::compat

namespace compat = sternway::compat;

// NOLINTBEGIN(readability-identifier-naming): the names are warp-ctc's.

int get_warpctc_version() { return 2; }

const char* ctcGetStatusString(ctcStatus_t status) {
  return compat::status_string(std::bit_cast<int>(status));
}

ctcStatus_t compute_ctc_loss(const float* activations, float* gradients, const int* flat_labels,
                             const int* label_lengths, const int* input_lengths, int alphabet_size,
                             int minibatch, float* costs, void* workspace, ctcOptions options) {
  return compat::compute(activations, gradients, flat_labels, label_lengths, input_lengths, alphabet_size,
                         minibatch, costs, workspace, options);
}

ctcStatus_t compute_ctc_loss_double(const double* activations, double* gradients, const int* flat_labels,
                                    const int* label_lengths, const int* input_lengths, int alphabet_size,
                                    int minibatch, double* costs, void* workspace, ctcOptions options) {
  return compat::compute(activations, gradients, flat_labels, label_lengths, input_lengths, alphabet_size,
                         minibatch, costs, workspace, options);
}

ctcStatus_t get_workspace_size(const int* label_lengths, const int* input_lengths, int alphabet_size,
                               int minibatch, ctcOptions options, size_t* size_bytes) {
  return compat::status_of<ctcStatus_t>([&] {
    compat::checked_batch("get_workspace_size", label_lengths, input_lengths, alphabet_size, minibatch,
                          options);
    compat::require("get_workspace_size", "size_bytes", size_bytes);
    *size_bytes = compat::kWorkspaceBytes;
  });
}

ctcStatus_t get_workspace_size_double(const int* label_lengths, const int* input_lengths, int alphabet_size,
                                      int minibatch, ctcOptions options, size_t* size_bytes) {
  return get_workspace_size(label_lengths, input_lengths, alphabet_size, minibatch, options, size_bytes);
}

// NOLINTEND(readability-identifier-naming)
