#include "ops/builtin.h"
#include "ops/internal.h"

namespace sternway {
namespace {

void infer_add(const Inference& call) {
  call.outputs[0] = like(call.inputs[0]);
  check_matches(call.op, "b", call.inputs[1], "a", call.outputs[0]);
}

void gradient(const Backward& call) { call.input_grads[0] = call.input_grads[1] = call.output_grads[0]; }

}  // namespace

void define_sum_rows(Registry& registry);

void define_sums(Registry& registry) {
  define(registry, {.name = "add",
                    .summary = "The sum of two tensors of one shape, with which the tape collects gradients.",
                    .inputs = {{.name = "a"}, {.name = "b"}},
                    .outputs = {{.name = "out"}},
                    .infer = infer_add,
                    .gradient = gradient,
                    .internal = true});
  define_sum_rows(registry);
}

Tensor add(const Tensor& a, const Tensor& b) {
  static const Operator op = find_operator("add");
  return op({a, b});
}

}  // namespace sternway
