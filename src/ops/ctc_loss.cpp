// ctc_loss, its fused gradient, the scaling of that gradient, and its Hessian-vector product.
#include "ops/internal.h"
#include "ops/sequence_checks.h"
#include "ops/sequence_loss.h"

namespace sternway {
namespace {

void infer_ctc_loss(const Inference& call) {
  const auto& options = call.attributes.as<CtcOptions>();
  const Tensor& logits = call.inputs[kLogits];
  const FrameLayout frames =
      checked_frames(call.op, "logits", logits, call.inputs[kInputLengths], options.batch_first);
  const int64_t blank = checked_blank(call.op, "logits", frames.classes, options.blank);
  check_targets(call.op, call.inputs[kTargets], call.inputs[kTargetLengths], frames.batch,
                {"logits", frames.classes, blank});
  call.outputs[0] = checked_loss(call.op, options.reduction, frames.batch, logits.dtype());
}

void infer_ctc_loss_grad(const Inference& call) {
  const Tensor& saved = call.inputs[0];
  const bool batch_first = call.attributes.as<CtcGradOptions>().batch_first;
  const FrameLayout frames = checked_frames(call.op, "saved_grad", saved, call.inputs[2], batch_first);
  check_loss_grad(call.op, call.inputs[1], {frames.batch}, saved.dtype());
  call.outputs[0] = like(saved);
}

/// The rule of `ctc_loss_and_grad`, whose second result's gradient is a vector for the Hessian.
void loss_and_grad_gradient(const Backward& call) {
  const auto& inputs = call.inputs;
  const Tensor& vector = call.output_grads[1];
  if (call.output_grads[0].defined() && call.needed[kLogits]) {
    const Backward of_loss{inputs,          call.outputs, call.output_grads.first(1),
                           call.attributes, call.needed,  call.input_grads};
    recomputed_gradient<CtcOptions, ctc_loss_and_grad>(of_loss);
  }
  if (!vector.defined()) return;
  const Tensor& loss_grad = inputs[kLossGrad];
  const auto [slope, product] =
      ctc_loss_hvp(inputs[kLogits], vector, inputs[kTargets], inputs[kInputLengths], inputs[kTargetLengths],
                   call.attributes.as<CtcOptions>(), {}, loss_grad);
  Tensor& grad = call.input_grads[kLogits];
  grad = grad.defined() ? add(detail::values_of(grad), detail::values_of(product)) : product;
  if (call.needed[kLossGrad])
    call.input_grads[kLossGrad] = loss_grad.rank() < slope.rank() ? sum(slope, {}) : slope;
}

OperatorDefinition hvp_definition(OperatorDefinition definition) {
  definition.name = "ctc_loss_hvp";
  definition.summary = "The derivative of `ctc_loss_and_grad` along `vector`, which is like `logits`.";
  definition.details = "Gives the slope of the loss, and the Hessian times `vector`. `out` is a pair.";
  definition.inputs.push_back({.name = "vector", .kind = InputKind::gradient, .keyword_only = true});
  for (InputRule& rule : definition.inputs) rule.saved = false;
  definition.outputs[0].name = "slope";
  definition.outputs[1].name = "product";
  definition.gradient = nullptr;
  definition.infer = [](const Inference& call) {
    infer_loss_and_grad<infer_ctc_loss>(call);
    check_matches(call.op, "vector", call.inputs[kVector], "logits", call.outputs[1]);
  };
  return definition;
}

/// A bound on the cells of the lattices.
double lattice_cells(std::span<const Tensor> inputs, const Attributes& /*attributes*/) {
  const Dims& shape = inputs[kLogits].shape();
  return static_cast<double>(shape.product(0, shape.size() - 1)) *
         static_cast<double>(inputs[kTargets].numel());
}

}  // namespace

void define_ctc(Registry& registry) {
  const OperatorDefinition definition{
      .name = "ctc_loss",
      .summary = "Minus the log-probability of each target, by connectionist temporal classification.",
      .inputs = loss_inputs(),
      .outputs = {{.name = "loss", .layout = ResultLayout::dense}},
      .infer = infer_ctc_loss,
      .gradient = recomputed_gradient<CtcOptions, ctc_loss_and_grad>,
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
  OperatorDefinition with_gradient = with_gradient_output<infer_ctc_loss>(definition);
  with_gradient.gradient = loss_and_grad_gradient;
  define(registry, with_gradient);
  define(registry, hvp_definition(with_gradient));

  define(registry,
         {.name = "ctc_loss_grad",
          .summary = "Scales each sequence of a gradient from `ctc_loss_and_grad` by `loss_grad`.",
          .inputs = {{.name = "saved_grad", .in_place = true},
                     {.name = "loss_grad", .kind = InputKind::loss_gradient},
                     lengths_rule("input_lengths")},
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
  return apply_with_gradient(op, {logits, targets, input_lengths, target_lengths, loss_grad},
                             Attributes(options), out);
}

SlopeAndProduct ctc_loss_hvp(const Tensor& logits, const Tensor& vector, const Tensor& targets,
                             const Tensor& input_lengths, const Tensor& target_lengths,
                             const CtcOptions& options, const SlopeAndProduct& out, const Tensor& loss_grad) {
  static const Operator op = find_operator("ctc_loss_hvp");
  std::array outputs{out.slope, out.product};
  op.apply(std::array{logits, targets, input_lengths, target_lengths, loss_grad, vector}, Attributes(options),
           outputs);
  return {outputs[0], outputs[1]};
}

Tensor ctc_loss_grad(const Tensor& saved_grad, const Tensor& loss_grad, const Tensor& input_lengths,
                     const CtcGradOptions& options, const Tensor& out) {
  static const Operator op = find_operator("ctc_loss_grad");
  return op({saved_grad, loss_grad, input_lengths}, Attributes(options), out);
}

}  // namespace sternway
