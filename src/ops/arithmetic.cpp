// The arithmetic that the tape needs: to add gradients up, and to state second derivatives. Each gradient
// rule here is made of these same operators, so they can be differentiated again.
#include "autograd/tape.h"
#include "ops/builtin.h"
#include "ops/internal.h"

namespace sternway {
namespace {

void infer_elementwise(const Inference& call) {
  call.outputs[0] = like(call.inputs[0]);
  check_matches(call.op, "b", call.inputs.back(), "a", call.outputs[0]);
}

void add_gradient(const Backward& call) { call.input_grads[0] = call.input_grads[1] = call.output_grads[0]; }

void subtract_gradient(const Backward& call) {
  const Tensor& grad = call.input_grads[0] = call.output_grads[0];
  if (call.needed[1]) call.input_grads[1] = negated(grad);
}

void multiply_gradient(const Backward& call) {
  for (const std::size_t i : {0, 1}) {
    if (call.needed[i]) call.input_grads[i] = multiply(call.output_grads[0], call.inputs[1 - i]);
  }
}

void exp_gradient(const Backward& call) {
  call.input_grads[0] = multiply(call.output_grads[0], call.outputs[0]);
}

void sum_gradient(const Backward& call) {
  call.input_grads[0] =
      spread(call.output_grads[0], call.inputs[0].shape(), call.attributes.as<LogsumexpOptions>());
}

void spread_gradient(const Backward& call) {
  call.input_grads[0] = sum(call.output_grads[0], call.attributes.as<LogsumexpOptions>());
}

}  // namespace

void define_sum_rows(Registry& registry);

void define_sums(Registry& registry) {
  const auto define_internal = [&](OperatorDefinition definition) {
    definition.internal = true;
    if (definition.outputs.empty()) definition.outputs = {{.name = "out"}};
    if (definition.infer == nullptr) definition.infer = infer_elementwise;
    define(registry, std::move(definition));
  };
  define_internal({.name = "add",
                   .summary = "The sum of two tensors of one shape, with which the tape collects gradients.",
                   .inputs = {{.name = "a"}, {.name = "b"}},
                   .gradient = add_gradient});
  // The prefix leaves the plain names to users' own operators.
  define_internal({.name = "tape_subtract",
                   .summary = "The difference of two tensors of one shape, for second derivatives.",
                   .inputs = {{.name = "a"}, {.name = "b"}},
                   .gradient = subtract_gradient});
  define_internal({.name = "tape_multiply",
                   .summary = "The product of two tensors of one shape, for second derivatives.",
                   .inputs = {{.name = "a", .saved = true}, {.name = "b", .saved = true}},
                   .gradient = multiply_gradient});
  define_internal({.name = "tape_exp",
                   .summary = "The exponential of each element, for second derivatives.",
                   .inputs = {{.name = "a"}},
                   .outputs = {{.name = "out", .saved = true}},
                   .gradient = exp_gradient});
  define_internal({.name = "tape_sum",
                   .summary = "The sum over a set of axes, for second derivatives.",
                   .inputs = {{.name = "x"}},
                   .infer = [](const Inference& call) { call.outputs[0] = reduced_spec(call); },
                   .gradient = sum_gradient});
  define_sum_rows(registry);
}

Tensor add(const Tensor& a, const Tensor& b) {
  static const Operator op = find_operator("add");
  if (!is_float8(a.dtype())) return op({a, b});
  return cast(op({cast(a, DType::float32), cast(b, DType::float32)}), a.dtype());
}

Tensor subtract(const Tensor& a, const Tensor& b) {
  static const Operator op = find_operator("tape_subtract");
  return op({a, b});
}

Tensor negated(const Tensor& a) {
  return subtract(spread(Tensor::zeros({}, a.dtype(), a.device()), a.shape(), {}), a);
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  static const Operator op = find_operator("tape_multiply");
  return op({a, b});
}

Tensor exponential(const Tensor& a) {
  static const Operator op = find_operator("tape_exp");
  return op({a});
}

Tensor sum(const Tensor& x, const LogsumexpOptions& options) {
  static const Operator op = find_operator("tape_sum");
  return op({x}, Attributes(options));
}

Tensor spread(const Tensor& sums, const Dims& shape, const LogsumexpOptions& options) {
  static const detail::UnaryRule rule("spread", spread_gradient);
  const Tensor repeated = sums.detach();
  View& view = detail::TensorAccess::data(repeated)->view;
  view.strides = broadcast_strides(view, reduced_axes(options, shape.size()), shape.size());
  view.shape = shape;
  return rule.recorded(sums, Attributes(options), repeated);
}

Tensor widened_values(const Tensor& x) {
  const Tensor values = detail::values_of(x);
  return size_of(x.dtype()) == 2 ? cast(values, DType::float32) : values;
}

Tensor in_dtype_of(const Tensor& x, const Tensor& model) {
  return x.dtype() == model.dtype() ? x : cast(x, model.dtype());
}

}  // namespace sternway
