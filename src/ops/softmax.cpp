// softmax, log_softmax and their gradients.
#include "ops/builtin.h"
#include "ops/internal.h"

namespace sternway {
namespace {

void infer_softmax(const Inference& call) {
  const Tensor& x = call.inputs[0];
  const int axis = call.attributes.as<SoftmaxOptions>().axis;
  if (checked_axis(call.op, axis, x.shape()) == 0 && x.layout() == Layout::ragged) {
    fail(call.op, "axis is ", axis, ", which runs across the sequences of a ragged input of shape ",
         x.shape(), "; use another axis, or pass its values");
  }
  call.outputs[0] = like(x);
}

void infer_softmax_grad(const Inference& call) {
  infer_softmax(call);
  check_matches(call.op, "out_grad", call.inputs[1], "y", call.outputs[0]);
}

template <Tensor (*Grad)(const Tensor&, const Tensor&, int, const Tensor&)>
void softmax_gradient(const Backward& call) {
  call.input_grads[0] =
      Grad(call.outputs[0], call.output_grads[0], call.attributes.as<SoftmaxOptions>().axis, {});
}

/// What the rule of a gradient operator starts from: its inputs y and g, and the gradient u of its result.
struct SecondDerivative {
  explicit SecondDerivative(const Backward& call)
      : y(widened_values(call.inputs[0])),
        g(widened_values(call.inputs[1])),
        u(widened_values(call.output_grads[0])),
        axis(call.attributes.as<SoftmaxOptions>().axis) {}

  /// The sum of each slice, in every one of its elements.
  Tensor total(const Tensor& terms) const { return spread(sum(terms, {{axis}}), terms.shape(), {{axis}}); }

  Tensor y, g, u;
  int axis;
};

/// Of y * (g - sum(g * y)).
void softmax_grad_gradient(const Backward& call) {
  const SecondDerivative slices(call);
  const auto& [y, g, u, axis] = slices;
  if (call.needed[0]) {
    const Tensor centred = subtract(g, slices.total(multiply(g, y)));
    const Tensor grad = subtract(multiply(u, centred), multiply(g, slices.total(multiply(u, y))));
    call.input_grads[0] = in_dtype_of(grad, call.inputs[0]);
  }
  if (call.needed[1]) call.input_grads[1] = softmax_grad(call.inputs[0], call.output_grads[0], axis);
}

/// Of g - exp(y) * sum(g).
void log_softmax_grad_gradient(const Backward& call) {
  const SecondDerivative slices(call);
  const Tensor weighted = multiply(slices.u, exponential(slices.y));
  if (call.needed[0])
    call.input_grads[0] = in_dtype_of(negated(multiply(weighted, slices.total(slices.g))), call.inputs[0]);
  if (call.needed[1])
    call.input_grads[1] = in_dtype_of(subtract(slices.u, slices.total(weighted)), call.inputs[1]);
}

AttributeRule axis_rule() { return {.name = "axis", .field = member<&SoftmaxOptions::axis>}; }

OperatorDefinition grad_definition(const std::string& forward, void (*rule)(const Backward&)) {
  return {.name = forward + "_grad",
          .summary =
              "The gradient of the input of `" + forward + "`, from its result `y` and that one's gradient.",
          .inputs = {{.name = "y", .saved = true, .in_place = true},
                     {.name = "out_grad", .saved = true, .in_place = true, .kind = InputKind::gradient}},
          .outputs = {{.name = "x_grad", .layout = ResultLayout::of_input}},
          .infer = infer_softmax_grad,
          .gradient = rule,
          .attribute_rules = {axis_rule()}};
}

}  // namespace

void define_logsumexp(Registry& registry);

void define_softmax(Registry& registry) {
  define(registry,
         {.name = "softmax",
          .summary = "exp(x) divided by its sum along `axis`.",
          .inputs = {{.name = "x", .in_place = true}},
          .outputs = {{.name = "out", .saved = true, .layout = ResultLayout::of_input}},
          .infer = infer_softmax,
          .gradient = softmax_gradient<softmax_grad>,
          .attribute_rules = {axis_rule(),
                              {.name = "safe", .field = member<&SoftmaxOptions::safe>, .keyword_only = true}},
          .details = "A slice of -inf gives NaN, or zeros with `safe`."});
  define(registry, {.name = "log_softmax",
                    .summary = "x minus its logsumexp along `axis`.",
                    .inputs = {{.name = "x", .in_place = true}},
                    .outputs = {{.name = "out", .saved = true, .layout = ResultLayout::of_input}},
                    .infer = infer_softmax,
                    .gradient = softmax_gradient<log_softmax_grad>,
                    .attribute_rules = {axis_rule()}});
  define(registry, grad_definition("softmax", softmax_grad_gradient));
  define(registry, grad_definition("log_softmax", log_softmax_grad_gradient));
  define_logsumexp(registry);
}

Tensor softmax(const Tensor& x, const SoftmaxOptions& options, const Tensor& out) {
  static const Operator op = find_operator("softmax");
  return op({x}, Attributes(options), out);
}

Tensor softmax_grad(const Tensor& y, const Tensor& y_grad, int axis, const Tensor& out) {
  static const Operator op = find_operator("softmax_grad");
  return op({y, y_grad}, Attributes(SoftmaxOptions{axis}), out);
}

Tensor log_softmax(const Tensor& x, int axis, const Tensor& out) {
  static const Operator op = find_operator("log_softmax");
  return op({x}, Attributes(SoftmaxOptions{axis}), out);
}

Tensor log_softmax_grad(const Tensor& y, const Tensor& y_grad, int axis, const Tensor& out) {
  static const Operator op = find_operator("log_softmax_grad");
  return op({y, y_grad}, Attributes(SoftmaxOptions{axis}), out);
}

}  // namespace sternway
