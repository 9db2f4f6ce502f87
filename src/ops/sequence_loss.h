#pragma once

// What the definitions of the sequence losses share. Each has two operators: `name` gives the loss, and
// `name_and_grad` gives its gradient too.
#include "base/dispatch.h"
#include "ops/builtin.h"
#include "rules/sequences.h"

namespace sternway {

inline InputRule lengths_rule(std::string name) {
  return {.name = std::move(name),
          .saved = true,
          .optional = true,
          .may_be_on_host = true,
          .kind = InputKind::integers};
}

/// In the order of `LossInput`, up to `kLossGrad`.
inline std::vector<InputRule> loss_inputs() {
  return {{.name = "logits", .saved = true},
          {.name = "targets", .saved = true, .may_be_on_host = true, .kind = InputKind::integers},
          lengths_rule("input_lengths"),
          lengths_rule("target_lengths")};
}

inline OutputSpec checked_loss(std::string_view op, Reduction reduction, int64_t batch, DType scores) {
  if (reduction > Reduction::mean)
    fail(op, "reduction is ", static_cast<int>(reduction), ", but must be none, sum or mean");
  return {reduction == Reduction::none ? Dims{batch} : Dims{}, compute_dtype(scores)};
}

inline void check_loss_grad(std::string_view op, const Tensor& loss_grad, const Dims& loss_shape,
                            DType scores) {
  if (loss_grad.layout() != Layout::dense || (loss_grad.rank() != 0 && loss_grad.shape() != loss_shape)) {
    fail(op, "loss_grad is ", loss_grad.layout(), " with shape ", loss_grad.shape(),
         ", but must be dense, and 0-D or of the loss's shape ", loss_shape);
  }
  if (loss_grad.dtype() != compute_dtype(scores)) {
    fail<TypeError>(op, "loss_grad has dtype ", loss_grad.dtype(), ", but the loss of ", scores,
                    " scores is ", compute_dtype(scores));
  }
}

template <auto InferLoss>
void infer_loss_and_grad(const Inference& call) {
  InferLoss(call);
  call.outputs[1] = like(call.inputs[kLogits]);
  if (const Tensor& loss_grad = call.inputs[kLossGrad]; loss_grad.defined())
    check_loss_grad(call.op, loss_grad, call.outputs[0].shape, call.outputs[1].dtype);
}

/// The definition of `name_and_grad`, from that of the loss, whose shape rule is `InferLoss`.
template <auto InferLoss>
OperatorDefinition with_gradient_output(OperatorDefinition definition) {
  definition.summary = join('`', definition.name, "` and the gradient of its sum, in one pass.");
  definition.details = "The sum is weighted by `loss_grad` if that is given. `out` is a pair.";
  definition.name += "_and_grad";
  definition.inputs.push_back({.name = "loss_grad",
                               .saved = true,
                               .optional = true,
                               .kind = InputKind::loss_gradient,
                               .keyword_only = true});
  definition.outputs.push_back({.name = "grad", .layout = ResultLayout::of_input});
  definition.infer = infer_loss_and_grad<InferLoss>;
  return definition;
}

/// The gradient rule of the loss, which either operator gives. It computes the gradient again with the
/// upstream one inside it, rather than saving and scaling it: that keeps no tensor of the scores' size alive,
/// makes one pass fewer over them, and lets loss scaling lift a half-precision gradient before it is rounded.
template <class Options, auto LossAndGradFunction>
void recomputed_gradient(const Backward& call) {
  if (call.output_grads.size() > 1 && call.output_grads[1].defined())
    fail("backward", "the transducer losses have no second derivatives");
  const auto& inputs = call.inputs;
  call.input_grads[kLogits] =
      LossAndGradFunction(inputs[kLogits], inputs[kTargets], inputs[kInputLengths], inputs[kTargetLengths],
                          call.attributes.as<Options>(), {}, call.output_grads[0])
          .grad;
}

inline LossAndGrad apply_with_gradient(const Operator& op, const std::array<Tensor, kLossGrad + 1>& inputs,
                                       const Attributes& attributes, const LossAndGrad& out) {
  std::array outputs{out.loss, out.grad};
  op.apply(inputs, attributes, outputs);
  return {outputs[0], outputs[1]};
}

}  // namespace sternway
