// Moving elements between the host and devices.
#include "autograd/tape.h"
#include "ops/builtin.h"
#include "ops/internal.h"
#include "runtime/staging.h"

namespace sternway {
namespace {

/// A copy of the elements on another device, off the tape.
Tensor copied_to(const Tensor& tensor, Device device) {
  const Device source = tensor.device();
  if (device == kMeta) return detail::meta_like(tensor);
  if (source == kMeta) fail("to", "a tensor on meta has no elements to bring to ", device);
  if (source != kCpu && device != kCpu) return copied_to(copied_to(tensor, kCpu), device);

  const Context from = current_context(source);
  const Context to = current_context(device);
  const Tensor copy = detail::allocate("to", to, tensor.shape(), tensor.dtype());
  if (tensor.numel() > 0) {
    Scratch scratch(from);
    const View elements = packed(from, scratch, tensor.view());
    if (device == kCpu) {
      runtime_of(source).read(from, copy.view().data(), elements);
    } else {
      runtime_of(device).write(to, copy.view(), elements.data());
    }
  }
  return detail::with_layout_of(copy, tensor);
}

void transfer_gradient(const Backward& call) {
  call.input_grads[0] = call.output_grads[0].to(call.attributes.as<Device>());
}

}  // namespace

Tensor Tensor::to(Device target) const {
  static const detail::UnaryRule rule("to", transfer_gradient, /*takes_sparse_gradients=*/true);
  const Device source = device();
  return target == source ? *this : rule.recorded(*this, Attributes(source), copied_to(*this, target));
}

Tensor Tensor::packed_on_host(DType wanted) const { return cast(detach().to(kCpu), wanted); }

double Tensor::item() const {
  if (numel() != 1) fail("item", "the tensor has shape ", shape(), ", but must hold one element");
  return *packed_on_host(DType::float64).data<double>();
}

Tensor filled(std::string_view op, const Dims& shape, DType dtype, Device device, double value) {
  Tensor result = detail::allocate(op, current_context(device), shape, dtype);
  if (device == kMeta) return result;
  const Tensor element = cast(Tensor::from_values<double>({value}), dtype).to(device);
  View everywhere = element.view();
  everywhere.shape = everywhere.strides = shape;
  for (int axis = 0; axis < shape.size(); ++axis) everywhere.strides[axis] = 0;
  copy_view(current_context(device), everywhere, result.view());
  return result;
}

Tensor Tensor::zeros(const Dims& shape, DType dtype, Device device) {
  return filled("zeros", shape, dtype, device, 0);
}

}  // namespace sternway
