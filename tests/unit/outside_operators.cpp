#include "outside_operators.h"

namespace sternway::unit {
namespace {

void infer_like_input(const Inference& call) { call.outputs[0] = like(call.inputs[0]); }

void multiply(const KernelCall& call, float factor) {
  const View& x = call.inputs[0];
  for (int64_t i = 0; i < x.numel(); ++i) call.outputs[0].data<float>()[i] = x.data<float>()[i] * factor;
}

Operator define(const char* name, void (*infer)(const Inference&), void (*gradient)(const Backward&),
                Kernel kernel) {
  const Operator op = register_operator({.name = name,
                                         .inputs = {{.name = "x"}},
                                         .outputs = {{.name = "out"}},
                                         .infer = infer,
                                         .gradient = gradient});
  register_kernel(name, Backend::cpu, Layout::any, std::array{DType::float32}, kernel);
  return op;
}

void infer_lookup(const Inference& call) {
  call.outputs[0] = {{std::ssize(call.attributes.as<Indices>()), call.inputs[0].shape()[1]}};
}

void lookup_gradient(const Backward& call) {
  call.input_grads[0] =
      SelectedRows(call.attributes.as<Indices>(), call.output_grads[0], call.inputs[0].shape()[0]);
}

void lookup_kernel(const KernelCall& call) {
  const int64_t width = call.inputs[0].shape[1];
  auto* target = call.outputs[0].data<float>();
  for (const int64_t row : call.attributes.as<Indices>()) {
    target = std::copy_n(call.inputs[0].data<float>() + row * width, width, target);
  }
}

}  // namespace

Operator scale_operator() {
  static const Operator op = define(
      "test_scale", infer_like_input,
      [](const Backward& call) {
        call.input_grads[0] = scale(assign(call.output_grads[0]), call.attributes.as<float>());
      },
      [](const KernelCall& call) { multiply(call, call.attributes.as<float>()); });
  return op;
}

Tensor lookup(const Tensor& table, const Indices& rows) {
  static const Operator op = define("test_lookup", infer_lookup, lookup_gradient, lookup_kernel);
  return op({table}, Attributes(rows));
}

Tensor with_gradient(const Tensor& x, const GradientRule& rule) {
  static const Operator op = define(
      "test_with_gradient", infer_like_input,
      [](const Backward& call) {
        call.input_grads[0] = call.attributes.as<GradientRule>()(call.output_grads[0]);
      },
      [](const KernelCall& call) { multiply(call, 1); });
  return op({x}, Attributes(rule));
}

}  // namespace sternway::unit
