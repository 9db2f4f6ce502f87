#include "ops/builtin.h"
#include "ops/internal.h"

namespace sternway {

OutputSpec reduced_spec(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const auto& options = call.attributes.as<LogsumexpOptions>();
  AxisMask named = 0;
  for (const int64_t axis : options.axis) {
    const int from_front = checked_axis(call.op, axis, x.shape());
    if (has_axis(named, from_front))
      fail(call.op, "axis is ", options.axis, ", which names axis ", from_front, " twice");
    named |= 1U << from_front;
  }

  const AxisMask axes = reduced_axes(options, x.rank());
  OutputSpec spec{.dtype = x.dtype()};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!has_axis(axes, axis)) {
      spec.shape.push_back(x.shape()[axis]);
    } else if (options.keepdim) {
      spec.shape.push_back(1);
    }
  }
  if (x.layout() == Layout::ragged && axes != (1U << x.rank()) - 1) {
    if (has_axis(axes, 0)) {
      fail(call.op, "axis is ", options.axis, ", which runs across the sequences of a ragged input of shape ",
           x.shape(), "; leave out axis 0, reduce all axes, or pass its values");
    }
    spec.layout_of = x;
  }
  return spec;
}

namespace {

void infer_logsumexp(const Inference& call) { call.outputs[0] = reduced_spec(call); }

void infer_logsumexp_grad(const Inference& call) {
  const OutputSpec reduced = reduced_spec(call);
  check_matches(call.op, "y", call.inputs[1], "logsumexp(x)", reduced);
  check_matches(call.op, "out_grad", call.inputs[2], "logsumexp(x)", reduced);
  call.outputs[0] = like(call.inputs[0]);
}

void logsumexp_gradient(const Backward& call) {
  call.input_grads[0] = logsumexp_grad(call.inputs[0], call.outputs[0], call.output_grads[0],
                                       call.attributes.as<LogsumexpOptions>());
}

/// `logsumexp_grad` is g * p, where p is the softmax of x. With u the gradient of that and m the sum of u *
/// p, g gets m and x gets g * p * (u - m). y gets nothing, since it only saves work.
void second_derivative(const Backward& call) {
  const auto& options = call.attributes.as<LogsumexpOptions>();
  const Tensor& given = call.inputs[0];
  if (is_complex(given.dtype()))
    fail<TypeError>("backward", "logsumexp has no second derivative for ", given.dtype());
  const Tensor x = widened_values(given);
  const Tensor y = logsumexp(x.detach(), options);
  const Tensor u = widened_values(call.output_grads[0]);
  const Tensor p = logsumexp_grad(x, y, filled("backward", y.shape(), y.dtype(), y.device(), 1), options);
  const Tensor mean = sum(multiply(u, p), options);
  if (call.needed[2]) call.input_grads[2] = in_dtype_of(mean, given);
  if (!call.needed[0]) return;
  const Tensor first = multiply(p, spread(widened_values(call.inputs[2]), x.shape(), options));
  call.input_grads[0] = in_dtype_of(multiply(first, subtract(u, spread(mean, x.shape(), options))), given);
}

Tensor integers_as_float32(const Tensor& x) {
  return x.dtype() == DType::int32 || x.dtype() == DType::int64 ? cast(x, DType::float32) : Tensor();
}

}  // namespace

void define_logsumexp(Registry& registry) {
  const std::vector<AttributeRule> rules{{.name = "axis", .field = member<&LogsumexpOptions::axis>},
                                         {.name = "keepdim", .field = member<&LogsumexpOptions::keepdim>}};
  define(registry, {.name = "logsumexp",
                    .summary = "log(sum(exp(x))) over a set of axes; None or [] is all of them.",
                    .inputs = {{.name = "x", .saved = true}},
                    .outputs = {{.name = "out", .saved = true}},
                    .infer = infer_logsumexp,
                    .gradient = logsumexp_gradient,
                    .attribute_rules = rules,
                    .promote = integers_as_float32});
  define(registry, {.name = "logsumexp_grad",
                    .summary = "The gradient of `x`, from y = logsumexp(x) and its gradient.",
                    .inputs = {{.name = "x", .saved = true},
                               {.name = "y"},
                               {.name = "out_grad", .saved = true, .kind = InputKind::gradient}},
                    .outputs = {{.name = "x_grad", .layout = ResultLayout::of_input}},
                    .infer = infer_logsumexp_grad,
                    .gradient = second_derivative,
                    .attribute_rules = rules});
}

Tensor logsumexp(const Tensor& x, const LogsumexpOptions& options, const Tensor& out) {
  static const Operator op = find_operator("logsumexp");
  return op({x}, Attributes(options), out);
}

Tensor logsumexp_grad(const Tensor& x, const Tensor& y, const Tensor& y_grad, const LogsumexpOptions& options,
                      const Tensor& out) {
  static const Operator op = find_operator("logsumexp_grad");
  return op({x, y, y_grad}, Attributes(options), out);
}

}  // namespace sternway
