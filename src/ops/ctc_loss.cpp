// ctc_loss, its fused gradient, and the scaling of that gradient.
#include "base/dispatch.h"
#include "kernels/ctc_batch.h"
#include "ops/builtin.h"

namespace sternway {
namespace {

enum CtcInput { kLogits, kTargets, kInputLengths, kTargetLengths, kLossGrad };

// Kernels number classes and labels with 32 bits.
constexpr int64_t kMostClasses = INT32_MAX - 1024;

/// Values on an accelerator cannot be checked without a wait; the kernel checks those.
bool readable(const Tensor& tensor) { return !tensor.defined() || tensor.device() == kCpu; }

void check_integers(std::string_view op, const char* name, const Tensor& tensor) {
  if (tensor.dtype() != DType::int32 && tensor.dtype() != DType::int64) {
    fail<TypeError>(op, name, " has dtype ", tensor.dtype(), ", but must be int32 or int64");
  }
}

void check_lengths(std::string_view op, const char* name, const Tensor& lengths, const char* owner_name,
                   const Tensor& owner, int64_t batch, int64_t longest) {
  if (!lengths.defined()) return;
  if (owner.layout() == Layout::ragged) fail(op, name, " must be left out, since ", owner_name, " is ragged");
  check_integers(op, name, lengths);
  if (lengths.layout() != Layout::dense || lengths.shape() != Dims{batch}) {
    fail(op, name, " is ", lengths.layout(), " with shape ", lengths.shape(),
         ", but the batch needs a dense [", batch, "]");
  }
  if (!readable(lengths)) return;
  const Integers values = integers_of(lengths.view());
  for (int64_t i = 0; i < batch; ++i) {
    if (values[i] < 0 || values[i] > longest) {
      fail(op, name, '[', i, "] is ", values[i], ", but ", owner_name, " has shape ", owner.shape(),
           "; it must be from 0 to ", longest);
    }
  }
}

FrameLayout checked_frames(std::string_view op, const char* name, const Tensor& scores, const Tensor& lengths,
                           bool batch_first) {
  const bool ragged = scores.layout() == Layout::ragged;
  if (scores.rank() != (ragged ? 2 : 3)) {
    fail(op, name, " has shape ", scores.shape(), ", but must be ",
         ragged        ? "[sum T, V] when ragged"
         : batch_first ? "[B, T, V]"
                       : "[T, B, V]");
  }
  const FrameLayout frames = frame_layout_of(detail::kernel_view(scores), batch_first);
  check_lengths(op, "input_lengths", lengths, name, scores, frames.batch, frames.frames);
  return frames;
}

void check_target_shape(std::string_view op, const Tensor& targets, bool has_lengths, int64_t batch) {
  check_integers(op, "targets", targets);
  const Dims& shape = targets.shape();
  if (targets.layout() == Layout::ragged) {
    const auto sequences = std::ssize(detail::kernel_view(targets).sequence_splits) - 1;
    if (sequences != batch || (shape != Dims{shape[0]} && shape != Dims{shape[0], 1})) {
      fail(op, "targets has ", sequences, " sequences and shape ", shape, ", but must have ", batch,
           " sequences of single labels");
    }
  } else if (targets.layout() != Layout::dense ||
             (shape.size() != 1 && !(shape.size() == 2 && shape[0] == batch))) {
    fail(op, "targets is ", targets.layout(), " with shape ", shape, ", but must be padded [", batch,
         ", L], concatenated [sum L], or ragged");
  } else if (shape.size() == 1 && !has_lengths && batch != 1) {
    fail(op, "targets has shape ", shape, ", so it is concatenated and needs target_lengths for its ", batch,
         " sequences");
  }
}

void check_labels(std::string_view op, int64_t sequence, const Integers& labels, int64_t count,
                  int64_t classes, int64_t blank) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t label = labels[i];
    if (label < 0 || label >= classes) {
      fail(op, "targets[", sequence, "][", i, "] is ", label, ", but logits has ", classes,
           " classes; labels must be in [0, ", classes, ")");
    }
    if (label == blank) {
      fail(op, "targets[", sequence, "][", i, "] is ", label,
           ", which is the blank; labels must differ from it");
    }
  }
}

void check_targets(std::string_view op, const Tensor& targets, const Tensor& lengths,
                   const FrameLayout& frames, int64_t blank) {
  check_target_shape(op, targets, lengths.defined(), frames.batch);
  const TargetLayout layout = target_layout_of(detail::kernel_view(targets), detail::kernel_view(lengths));
  if (layout.capacity > kMostClasses) {
    fail(op, "targets has shape ", targets.shape(), ", but an axis can hold at most ", kMostClasses,
         " labels");
  }
  check_lengths(op, "target_lengths", lengths, "targets", targets, frames.batch, layout.capacity);
  if (!readable(lengths)) return;
  if (!layout.padded) {
    int64_t total = 0;
    for (int64_t sequence = 0; sequence < frames.batch; ++sequence) total += layout.length(sequence);
    if (total != layout.capacity) {
      fail(op, "target_lengths add up to ", total, ", but the concatenated targets hold ", layout.capacity,
           " labels");
    }
  }
  if (!readable(targets)) return;
  for (int64_t sequence = 0, before = 0; sequence < frames.batch; before += layout.length(sequence++)) {
    check_labels(op, sequence, layout.labels_of(sequence, before), layout.length(sequence), frames.classes,
                 blank);
  }
}

void check_loss_grad(std::string_view op, const Tensor& loss_grad, const Dims& loss_shape, DType scores) {
  if (loss_grad.layout() != Layout::dense || (loss_grad.rank() != 0 && loss_grad.shape() != loss_shape)) {
    fail(op, "loss_grad is ", loss_grad.layout(), " with shape ", loss_grad.shape(),
         ", but must be dense, and 0-D or of the loss's shape ", loss_shape);
  }
  if (loss_grad.dtype() != compute_dtype(scores)) {
    fail<TypeError>(op, "loss_grad has dtype ", loss_grad.dtype(), ", but the loss of ", scores,
                    " scores is ", compute_dtype(scores));
  }
}

void infer_ctc_loss(const Inference& call) {
  const auto& options = call.attributes.as<CtcOptions>();
  const Tensor& logits = call.inputs[kLogits];
  const FrameLayout frames =
      checked_frames(call.op, "logits", logits, call.inputs[kInputLengths], options.batch_first);
  const int64_t classes = frames.classes;
  if (classes > kMostClasses)
    fail(call.op, "logits has ", classes, " classes, but can have at most ", kMostClasses);
  if (options.blank < -classes || options.blank >= classes) {
    fail(call.op, "blank is ", options.blank, ", but logits has ", classes, " classes; it must be in [",
         -classes, ", ", classes, ")");
  }
  if (options.reduction > Reduction::mean) {
    fail(call.op, "reduction is ", static_cast<int>(options.reduction), ", but must be none, sum or mean");
  }
  check_targets(call.op, call.inputs[kTargets], call.inputs[kTargetLengths], frames,
                blank_index(options, classes));
  call.outputs[0] = {options.reduction == Reduction::none ? Dims{frames.batch} : Dims{},
                     compute_dtype(logits.dtype())};
}

void infer_ctc_loss_and_grad(const Inference& call) {
  infer_ctc_loss(call);
  call.outputs[1] = like(call.inputs[kLogits]);
  if (const Tensor& loss_grad = call.inputs[kLossGrad]; loss_grad.defined()) {
    check_loss_grad(call.op, loss_grad, call.outputs[0].shape, call.outputs[1].dtype);
  }
}

void infer_ctc_loss_grad(const Inference& call) {
  const Tensor& saved = call.inputs[0];
  const bool batch_first = call.attributes.as<CtcGradOptions>().batch_first;
  const FrameLayout frames = checked_frames(call.op, "saved_grad", saved, call.inputs[2], batch_first);
  check_loss_grad(call.op, call.inputs[1], {frames.batch}, saved.dtype());
  call.outputs[0] = like(saved);
}

// Recomputed with the upstream gradient inside it, rather than saved and scaled: that keeps no tensor of the
// scores' size alive, makes one pass fewer over them, and lets loss scaling lift a half-precision gradient
// before it is rounded.
void gradient(const Backward& call) {
  if (call.output_grads.size() > 1 && call.output_grads[1].defined()) {
    fail("backward",
         "the gradient from ctc_loss_and_grad has no gradient; second derivatives are not supported");
  }
  call.input_grads[kLogits] = ctc_loss_and_grad(call.inputs[kLogits], call.inputs[kTargets],
                                                call.inputs[kInputLengths], call.inputs[kTargetLengths],
                                                call.attributes.as<CtcOptions>(), {}, call.output_grads[0])
                                  .grad;
}

}  // namespace

void define_ctc_loss(Registry& registry) {
  OperatorDefinition definition{
      .name = "ctc_loss",
      .summary = "The connectionist temporal classification loss.",
      .inputs = {{.name = "logits", .saved = true},
                 {.name = "targets", .saved = true, .may_be_on_host = true},
                 {.name = "input_lengths", .saved = true, .optional = true, .may_be_on_host = true},
                 {.name = "target_lengths", .saved = true, .optional = true, .may_be_on_host = true}},
      .outputs = {{.name = "loss"}},
      .attributes = {"blank", "reduction", "from_logits", "batch_first", "zero_infinity", "norm_by_times"},
      .infer = infer_ctc_loss,
      .gradient = gradient};
  define(registry, definition);

  definition.name = "ctc_loss_and_grad";
  definition.summary = "The CTC loss and its gradient, in one pass.";
  definition.inputs.push_back({.name = "loss_grad", .optional = true});
  definition.outputs.push_back({.name = "grad"});
  definition.infer = infer_ctc_loss_and_grad;
  define(registry, definition);

  define(registry, {.name = "ctc_loss_grad",
                    .summary = "Scales a saved CTC gradient by the upstream one.",
                    .inputs = {{.name = "saved_grad", .in_place = true},
                               {.name = "loss_grad"},
                               {.name = "input_lengths", .optional = true, .may_be_on_host = true}},
                    .outputs = {{.name = "grad"}},
                    .attributes = {"batch_first", "norm_by_times"},
                    .infer = infer_ctc_loss_grad});
}

Tensor ctc_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcOptions& options, const Tensor& out) {
  static const Operator op = find_operator("ctc_loss");
  return op({logits, targets, input_lengths, target_lengths}, Attributes(options), out);
}

LossAndGrad ctc_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                              const Tensor& target_lengths, const CtcOptions& options, const LossAndGrad& out,
                              const Tensor& loss_grad) {
  static const Operator op = find_operator("ctc_loss_and_grad");
  const std::array inputs{logits, targets, input_lengths, target_lengths, loss_grad};
  std::array outputs{out.loss, out.grad};
  op.apply(inputs, Attributes(options), outputs);
  return {outputs[0], outputs[1]};
}

Tensor ctc_loss_grad(const Tensor& saved_grad, const Tensor& loss_grad, const Tensor& input_lengths,
                     const CtcGradOptions& options, const Tensor& out) {
  static const Operator op = find_operator("ctc_loss_grad");
  return op({saved_grad, loss_grad, input_lengths}, Attributes(options), out);
}

}  // namespace sternway
