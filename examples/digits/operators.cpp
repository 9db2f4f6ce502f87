#include "operators.h"

#include <sternway/error.h>
#include <sternway/operator.h>

#include <algorithm>
#include <array>

#include "blas.h"

namespace digits {
namespace {

using namespace sternway;
using std::int64_t;

/// The kernels may then treat every input as a flat array of floats.
void require_packed_floats(const Inference& call) {
  for (const Tensor& input : call.inputs) {
    if (input.dtype() == DType::float32 && input.view().is_contiguous()) continue;
    throw ValueError(std::string(call.op) + ": an input is " + std::string(name_of(input.dtype())) +
                     " with strides " + to_string(input.strides()) + ", but must be contiguous float32");
  }
}

[[noreturn]] void reject_shapes(const Inference& call, const char* rule) {
  throw ValueError(std::string(call.op) + ": the inputs have shapes " + to_string(call.inputs[0].shape()) +
                   " and " + to_string(call.inputs[1].shape()) + ", but must be " + rule);
}

Operator add_operator(OperatorDefinition definition, Kernel kernel) {
  const Operator op = register_operator(std::move(definition));
  register_kernel(op.definition().name, Backend::cpu, Layout::dense, std::array{DType::float32}, kernel);
  return op;
}

/// The shape rule of an operator whose result is like its input number `kInput`.
template <int kInput>
void infer_like(const Inference& call) {
  require_packed_floats(call);
  call.outputs[0] = like(call.inputs[kInput]);
}

/// All leading axes of `view` as one, over rows of `width` elements.
Matrix rows_of(const View& view, int64_t width) { return {view.data<float>(), view.numel() / width, width}; }

// matmul

void infer_matmul(const Inference& call) {
  require_packed_floats(call);
  const Dims& x = call.inputs[0].shape();
  const Dims& weights = call.inputs[1].shape();
  if (x.size() != 3 || weights.size() != 2 || x[2] != weights[0] || weights.product() == 0) {
    reject_shapes(call, "[B, F, K] and [K, N] with K, N > 0");
  }
  const bool flatten = call.attributes.as<MatmulOptions>().flatten;
  call.outputs[0] = {flatten ? Dims{x[0], x[1] * weights[1]} : Dims{x[0], x[1], weights[1]}};
}

void matmul_kernel(const KernelCall& call) {
  const Matrix weights = rows_of(call.inputs[1], call.inputs[1].shape[1]);
  multiply(*call.context.executor, rows_of(call.inputs[0], weights.rows), weights,
           call.outputs[0].data<float>());
}

void matmul_x_grad_kernel(const KernelCall& call) {
  const Matrix weights = rows_of(call.inputs[1], call.inputs[1].shape[1]);
  multiply(*call.context.executor, rows_of(call.inputs[0], weights.columns), weights.transposed(),
           call.outputs[0].data<float>());
}

void matmul_weights_grad_kernel(const KernelCall& call) {
  const View& out = call.outputs[0];
  multiply(*call.context.executor, rows_of(call.inputs[1], out.shape[0]).transposed(),
           rows_of(call.inputs[0], out.shape[1]), out.data<float>());
}

void matmul_gradient(const Backward& call) {
  static const Operator x_grad =
      add_operator({.name = "matmul_x_grad",
                    .inputs = {{.name = "out_grad"}, {.name = "weights"}, {.name = "x", .shape_only = true}},
                    .outputs = {{.name = "x_grad"}},
                    .infer = infer_like<2>},
                   matmul_x_grad_kernel);
  static const Operator weights_grad =
      add_operator({.name = "matmul_weights_grad",
                    .inputs = {{.name = "out_grad"}, {.name = "x"}, {.name = "weights", .shape_only = true}},
                    .outputs = {{.name = "weights_grad"}},
                    .infer = infer_like<2>},
                   matmul_weights_grad_kernel);
  const Tensor& x = call.inputs[0];
  const Tensor& weights = call.inputs[1];
  if (call.needed[0]) call.input_grads[0] = x_grad({call.output_grads[0], weights, x});
  if (call.needed[1]) call.input_grads[1] = weights_grad({call.output_grads[0], x, weights});
}

// bias

void infer_bias(const Inference& call) {
  const Dims& x = call.inputs[0].shape();
  const Dims& offsets = call.inputs[1].shape();
  if (x.empty() || offsets.size() != 1 || offsets[0] == 0 || x[x.size() - 1] % offsets[0] != 0) {
    reject_shapes(call, "[..., a multiple of N] and [N] with N > 0");
  }
  infer_like<0>(call);
}

void bias_kernel(const KernelCall& call) {
  const Matrix x = rows_of(call.inputs[0], call.inputs[1].numel());
  const float* offsets = call.inputs[1].data<float>();
  float* out = call.outputs[0].data<float>();
  for (int64_t start = 0; start < x.rows * x.columns; start += x.columns) {
    for (int64_t n = 0; n < x.columns; ++n) out[start + n] = x.data[start + n] + offsets[n];
  }
}

void bias_grad_kernel(const KernelCall& call) {
  const Matrix grad = rows_of(call.inputs[0], call.outputs[0].numel());
  float* sums = call.outputs[0].data<float>();
  std::fill_n(sums, grad.columns, 0.0f);
  for (int64_t start = 0; start < grad.rows * grad.columns; start += grad.columns) {
    for (int64_t n = 0; n < grad.columns; ++n) sums[n] += grad.data[start + n];
  }
}

void bias_gradient(const Backward& call) {
  static const Operator offsets_grad =
      add_operator({.name = "bias_grad",
                    .inputs = {{.name = "out_grad"}, {.name = "offsets", .shape_only = true}},
                    .outputs = {{.name = "offsets_grad"}},
                    .infer = infer_like<1>},
                   bias_grad_kernel);
  if (call.needed[0]) call.input_grads[0] = call.output_grads[0];
  if (call.needed[1]) call.input_grads[1] = offsets_grad({call.output_grads[0], call.inputs[1]});
}

// relu

void relu_kernel(const KernelCall& call) {
  const float* x = call.inputs[0].data<float>();
  std::transform(x, x + call.inputs[0].numel(), call.outputs[0].data<float>(),
                 [](float value) { return value < 0 ? 0 : value; });
}

void relu_grad_kernel(const KernelCall& call) {
  const float* out_grad = call.inputs[0].data<float>();
  std::transform(out_grad, out_grad + call.inputs[0].numel(), call.inputs[1].data<float>(),
                 call.outputs[0].data<float>(), [](float grad, float out) { return out == 0 ? 0 : grad; });
}

void relu_gradient(const Backward& call) {
  static const Operator x_grad = add_operator({.name = "relu_grad",
                                               .inputs = {{.name = "out_grad"}, {.name = "out"}},
                                               .outputs = {{.name = "x_grad"}},
                                               .infer = infer_like<0>},
                                              relu_grad_kernel);
  call.input_grads[0] = x_grad({call.output_grads[0], call.outputs[0]});
}

}  // namespace

Tensor matmul(const Tensor& x, const Tensor& weights, const MatmulOptions& options) {
  static const Operator op =
      add_operator({.name = "matmul",
                    .inputs = {{.name = "x", .saved = true}, {.name = "weights", .saved = true}},
                    .outputs = {{.name = "out"}},
                    .infer = infer_matmul,
                    .gradient = matmul_gradient,
                    .attribute_rules = {{.name = "flatten", .field = member<&MatmulOptions::flatten>}}},
                   matmul_kernel);
  return op({x, weights}, Attributes(options));
}

Tensor bias(const Tensor& x, const Tensor& offsets) {
  static const Operator op = add_operator({.name = "bias",
                                           .inputs = {{.name = "x"}, {.name = "offsets"}},
                                           .outputs = {{.name = "out"}},
                                           .infer = infer_bias,
                                           .gradient = bias_gradient},
                                          bias_kernel);
  return op({x, offsets});
}

Tensor relu(const Tensor& x) {
  static const Operator op = add_operator({.name = "relu",
                                           .inputs = {{.name = "x"}},
                                           .outputs = {{.name = "out", .saved = true}},
                                           .infer = infer_like<0>,
                                           .gradient = relu_gradient},
                                          relu_kernel);
  return op({x});
}

}  // namespace digits
