#pragma once

// The Python objects that hold tensors.
#include "arguments.h"
#include "tensor/tensor_data.h"

namespace sternway::python {

/// `sw.Tensor`. `Tensor` itself is bound as the base that it shares with `Ragged` and `SelectedRows`, so that
/// those two cannot be exported as arrays without their splits or rows.
struct Dense : Tensor {
  explicit Dense(Tensor tensor) : Tensor(std::move(tensor)) {}
};

/// The tensor inside a `sw.Tensor`, `sw.Ragged` or `sw.SelectedRows`; null for any other object.
Tensor* tensor_in(nb::handle value);

/// A new object of the class for the tensor's layout, or None if it is undefined.
nb::object to_object(Tensor tensor);

bool is_tensor_array(nb::handle value);
nb::object to_tensor_array(const nb::list& items);

inline bool on_accelerator(Device device) { return device != kCpu && device != kMeta; }

/// Whether the tensor collects a gradient, rather than passing it on or having none.
inline bool is_leaf(const Tensor& tensor) { return detail::TensorAccess::data(tensor)->is_leaf; }

/// Must come before another library gets the tensor's memory.
inline void prepare_to_share(const Tensor& tensor) { detail::expose(tensor); }

/// The stream on which the elements were last written, or handed over by their framework.
inline void*& stream_of(const Tensor& tensor) { return detail::TensorAccess::data(tensor)->storage->stream; }

}  // namespace sternway::python
