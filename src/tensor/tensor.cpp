// Making and inspecting tensors. Members that run operators are with those operators.
#include <cstdlib>

#include "base/backends.h"
#include "base/check.h"
#include "runtime/device_runtime.h"
#include "tensor/tensor_data.h"
#include "tensor/watch.h"

namespace sternway {
namespace {

[[noreturn]] void fail_undefined() { fail("tensor", "it is undefined"); }

void check_borrowed(const View& view) {
  constexpr std::string_view kOp = "borrow";
  if (view.strides.size() != view.rank()) {
    fail(kOp, "strides are ", view.strides, ", but shape ", view.shape, " needs one per axis");
  }
  if (checked_bytes(kOp, view.shape, view.dtype) == 0 || view.device == kMeta) return;
  if (view.buffer == nullptr) fail(kOp, "the buffer is null, but shape ", view.shape, " has elements");
  const std::int64_t size = size_of(view.dtype);
  if (is_plugin(view.device.backend)) {
    if (view.offset < 0 || view.offset % size != 0)
      fail(kOp, "the offset is ", view.offset, ", but must be a multiple of ", size, " and not negative");
  } else if ((reinterpret_cast<std::uintptr_t>(view.data()) & static_cast<std::uintptr_t>(size - 1)) != 0) {
    fail(kOp, "the address is ", static_cast<const void*>(view.data()), ", but ", view.dtype,
         " elements must be aligned to ", size, " bytes");
  }
  std::int64_t reach = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    std::int64_t bytes = 0;
    if (__builtin_mul_overflow(view.strides[axis], view.shape[axis] * size, &bytes) || bytes == INT64_MIN ||
        __builtin_add_overflow(reach, std::abs(bytes), &reach)) {
      fail(kOp, "strides ", view.strides, " on shape ", view.shape, " reach beyond any address");
    }
  }
}

/// A stride that leads to no element may be any number, but kernels still multiply and add it.
Dims tame_strides(const View& view) {
  if (view.numel() == 0) return contiguous_strides(view.shape);
  constexpr std::int64_t kWild = std::int64_t{1} << 48;
  Dims strides = view.strides;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1 && (strides[axis] > kWild || strides[axis] < -kWild)) strides[axis] = 0;
  }
  return strides;
}

}  // namespace

Tensor detail::allocate(std::string_view op, const Context& context, const Dims& shape, DType dtype) {
  const auto bytes = static_cast<std::size_t>(checked_bytes(op, shape, dtype));
  auto data = std::make_shared<TensorData>();
  data->storage = std::make_shared<Storage>();
  Storage& storage = *data->storage;
  if (bytes > 0 && context.device != kMeta) {
    try {
      storage.buffer = context.allocator->allocate(bytes, context.stream);
    } catch (const MemoryError& error) {
      fail<MemoryError>(op, "a ", dtype, " tensor of shape ", shape, " does not fit: ", error.what());
    } catch (const DeviceError& error) {
      fail<DeviceError>(op, error.what());
    }
    storage.bytes = bytes;
    storage.allocator = context.allocator;
    storage.stream = context.stream;
  }
  // Field by field, since building a whole view and copying it shows in a tiny call.
  View& view = data->view;
  view.buffer = storage.buffer;
  view.dtype = dtype;
  view.device = context.device;
  view.shape = shape;
  view.strides = contiguous_strides(shape);
  return TensorAccess::make(std::move(data));
}

Tensor detail::meta_like(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return with_layout_of(Tensor::empty(tensor.shape(), tensor.dtype(), kMeta), tensor);
}

Tensor Tensor::empty(const Dims& shape, DType dtype, Device device) {
  return detail::allocate("empty", current_context(device), shape, dtype);
}

Tensor Tensor::borrow(const View& view, std::shared_ptr<void> owner, bool writable) {
  check_borrowed(view);
  if (view.device != kCpu && view.device != kMeta) runtime_of(view.device);
  auto data = std::make_shared<detail::TensorData>();
  data->view = {view.buffer, view.offset, view.dtype, view.device, view.shape, tame_strides(view)};
  data->storage = std::make_shared<detail::Storage>();
  data->storage->owner = std::move(owner);
  data->storage->writable = writable;
  return detail::TensorAccess::make(std::move(data));
}

const View& Tensor::view() const {
  if (!data_) fail_undefined();
  return data_->view;
}

Layout Tensor::layout() const {
  if (!data_) fail_undefined();
  return structure_ ? structure_->layout : Layout::dense;
}

bool Tensor::writable() const {
  if (!data_) fail_undefined();
  return data_->storage->writable;
}

bool Tensor::requires_grad() const {
  if (!data_) fail_undefined();
  return data_->is_leaf || data_->node != nullptr;
}

const Tensor& Tensor::set_requires_grad(bool required) const {
  if (required && !is_differentiable(dtype())) {
    fail<TypeError>("requires_grad", "the dtype is ", dtype(),
                    ", but only floating and complex tensors have gradients");
  }
  if (requires_grad() && !data_->is_leaf) {
    fail("requires_grad", "this tensor is the result of a recorded operator; detach it first");
  }
  data_->is_leaf = required;
  return *this;
}

Tensor Tensor::detach() const {
  auto data = std::make_shared<detail::TensorData>();
  data->view = view();
  data->storage = data_->storage;
  return detail::TensorAccess::make(std::move(data), structure_);
}

void Tensor::mark_modified() const {
  if (!data_) fail_undefined();
  detail::Watch::report_write(*data_);
}

void Tensor::check_count(std::size_t count) const {
  if (count != static_cast<std::size_t>(numel())) {
    fail("from_values", "there are ", count, " values, but shape ", shape(), " holds ", numel());
  }
}

void Tensor::check_dtype(DType expected) const {
  if (dtype() != expected) fail<TypeError>("data", "the tensor holds ", dtype(), ", not ", expected);
}

}  // namespace sternway
