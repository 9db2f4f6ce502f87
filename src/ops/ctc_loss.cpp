// ctc_loss, its fused gradient, and the scaling of that gradient.
#include "base/dispatch.h"
#include "ops/builtin.h"
#include "ops/sequence_checks.h"

namespace sternway {
namespace {

enum CtcInput { kLogits, kTargets, kInputLengths, kTargetLengths, kLossGrad };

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
  const int64_t blank = checked_blank(call.op, "logits", frames.classes, options.blank);
  if (options.reduction > Reduction::mean) {
    fail(call.op, "reduction is ", static_cast<int>(options.reduction), ", but must be none, sum or mean");
  }
  check_targets(call.op, call.inputs[kTargets], call.inputs[kTargetLengths], frames.batch,
                {"logits", frames.classes, blank});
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

/// A bound on the cells of the lattices.
double lattice_cells(std::span<const Tensor> inputs, const Attributes& /*attributes*/) {
  const Dims& shape = inputs[kLogits].shape();
  return static_cast<double>(shape.product(0, shape.size() - 1)) *
         static_cast<double>(inputs[kTargets].numel());
}

InputRule lengths(std::string name) {
  return {.name = std::move(name),
          .saved = true,
          .optional = true,
          .may_be_on_host = true,
          .kind = InputKind::integers};
}

}  // namespace

void define_ctc(Registry& registry) {
  OperatorDefinition definition{
      .name = "ctc_loss",
      .summary = "Minus the log-probability of each target, by connectionist temporal classification.",
      .inputs = {{.name = "logits", .saved = true},
                 {.name = "targets", .saved = true, .may_be_on_host = true, .kind = InputKind::integers},
                 lengths("input_lengths"),
                 lengths("target_lengths")},
      .outputs = {{.name = "loss", .layout = ResultLayout::dense}},
      .infer = infer_ctc_loss,
      .gradient = gradient,
      .attribute_rules = {{.name = "blank", .field = member<&CtcOptions::blank>, .keyword_only = true},
                          {.name = "reduction",
                           .field = member<&CtcOptions::reduction>,
                           .choices = {"none", "sum", "mean"}},
                          {.name = "from_logits", .field = member<&CtcOptions::from_logits>},
                          {.name = "batch_first", .field = member<&CtcOptions::batch_first>},
                          {.name = "zero_infinity", .field = member<&CtcOptions::zero_infinity>},
                          {.name = "norm_by_times", .field = member<&CtcOptions::norm_by_times>}},
      .extra_work = lattice_cells,
      .details =
          "`logits` is [T, B, V], or [B, T, V] with `batch_first`, or Ragged [sum T, V]. `targets` is "
          "padded\n"
          "[B, L], concatenated, or Ragged. Missing lengths mean full length. A target that cannot fit has\n"
          "loss +inf (0 with `zero_infinity`) and gradient 0."};
  define(registry, definition);

  definition.name = "ctc_loss_and_grad";
  definition.summary = "`ctc_loss` and the gradient of its sum, in one pass.";
  definition.details = "The sum is weighted by `loss_grad` if that is given. `out` is a pair.";
  definition.inputs.push_back(
      {.name = "loss_grad", .optional = true, .kind = InputKind::loss_gradient, .keyword_only = true});
  definition.outputs.push_back({.name = "grad", .layout = ResultLayout::of_input});
  definition.infer = infer_ctc_loss_and_grad;
  define(registry, definition);

  define(registry,
         {.name = "ctc_loss_grad",
          .summary = "Scales each sequence of a gradient from `ctc_loss_and_grad` by `loss_grad`.",
          .inputs = {{.name = "saved_grad", .in_place = true},
                     {.name = "loss_grad", .kind = InputKind::loss_gradient},
                     lengths("input_lengths")},
          .outputs = {{.name = "grad", .layout = ResultLayout::of_input}},
          .infer = infer_ctc_loss_grad,
          .attribute_rules = {{.name = "batch_first",
                               .field = member<&CtcGradOptions::batch_first>,
                               .keyword_only = true},
                              {.name = "norm_by_times", .field = member<&CtcGradOptions::norm_by_times>}},
          .details = "`loss_grad` is 0-D or [B]."});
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
