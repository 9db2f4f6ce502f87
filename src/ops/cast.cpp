#include "ops/builtin.h"

namespace sternway {
namespace {

void infer_cast(const Inference& call) {
  call.outputs[0] = like(call.inputs[0]);
  call.outputs[0].dtype = call.attributes.as<DType>();
}

void gradient(const Backward& call) {
  call.input_grads[0] = cast(call.output_grads[0], call.inputs[0].dtype());
}

}  // namespace

void define_cast(Registry& registry) {
  define(registry, {.name = "cast",
                    .summary = "Converts, rounding once to nearest even.",
                    .inputs = {{.name = "x", .in_place = true}},
                    .outputs = {{.name = "out", .layout = ResultLayout::of_input}},
                    .infer = infer_cast,
                    .gradient = gradient,
                    .takes_sparse_gradients = true,
                    .attribute_rules = {{.name = "dtype", .field = whole<DType>, .required = true}},
                    .details = "To an integer it truncates and saturates; NaN gives 0."});
}

Tensor cast(const Tensor& x, DType dtype, const Tensor& out) {
  static const Operator op = find_operator("cast");
  return op({x}, Attributes(dtype), out);
}

}  // namespace sternway
