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
                    .summary = "Converts to another dtype.",
                    .inputs = {{.name = "x", .in_place = true}},
                    .outputs = {{.name = "out"}},
                    .attributes = {"dtype"},
                    .infer = infer_cast,
                    .gradient = gradient,
                    .takes_sparse_gradients = true});
}

Tensor cast(const Tensor& x, DType dtype, const Tensor& out) {
  static const Operator op = find_operator("cast");
  return op({x}, Attributes(dtype), out);
}

}  // namespace sternway
