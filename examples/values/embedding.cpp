#include "embedding.h"

#include <sternway/error.h>
#include <sternway/operator.h>

#include <array>

namespace {

using namespace sternway;

void infer(const Inference& call) {
  const Tensor& table = call.inputs[0];
  const Tensor& ids = call.inputs[1];
  if (table.rank() != 2 || ids.rank() != 1 || ids.dtype() != DType::int64) {
    throw ValueError("embedding: table has shape " + to_string(table.shape()) + " and ids " +
                     to_string(ids.shape()) + ", but they must be a matrix and a vector of int64");
  }
  call.outputs[0] = {.shape = {ids.numel(), table.shape()[1]}, .dtype = table.dtype(), .layout_of = ids};
}

void kernel(const KernelCall& call) {
  const View& table = call.inputs[0];
  const View& ids = call.inputs[1];
  const View& out = call.outputs[0];
  for (std::int64_t i = 0; i < ids.numel(); ++i) {
    const std::int64_t row = ids.data<std::int64_t>()[i * ids.strides[0]];
    if (row < 0 || row >= table.shape[0]) {
      throw ValueError("embedding: ids[" + std::to_string(i) + "] is " + std::to_string(row) +
                       ", but must be in [0, " + std::to_string(table.shape[0]) + ")");
    }
    for (std::int64_t j = 0; j < table.shape[1]; ++j) {
      out.data<float>()[i * out.strides[0] + j * out.strides[1]] =
          table.data<float>()[row * table.strides[0] + j * table.strides[1]];
    }
  }
}

/// Row i of the result's gradient belongs to row ids[i] of the table, so nothing is computed or copied.
void gradient(const Backward& call) {
  const Tensor& grad = call.output_grads[0];
  call.input_grads[0] =
      SelectedRows(call.inputs[1].to_vector<std::int64_t>(),
                   grad.layout() == Layout::ragged ? Ragged(grad).values() : grad, call.inputs[0].shape()[0]);
}

Operator register_embedding() {
  const Operator op = register_operator({.name = "embedding",
                                         .inputs = {{.name = "table"}, {.name = "ids", .saved = true}},
                                         .outputs = {{.name = "out"}},
                                         .infer = infer,
                                         .gradient = gradient});
  register_kernel("embedding", Backend::cpu, Layout::dense, std::array{DType::float32}, kernel);
  return op;
}

}  // namespace

Tensor embedding(const Tensor& table, const Tensor& ids) {
  static const Operator op = register_embedding();
  return op({table, ids});
}
