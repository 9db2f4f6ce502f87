#pragma once

// Tensors as other libraries' arrays, without a copy.
#include "arguments.h"

namespace sternway::python {

/// `tensor.to(device)` as a call from Python, which `op` names in errors.
Tensor moved_to(const char* op, nb::handle tensor, Device device);

/// An array on the same memory; a tensor on an accelerator is first copied to the host.
nb::object to_numpy(const char* op, nb::handle tensor);

/// `to_numpy`, except that bfloat16 and float8 are widened to float32, which needs no ml_dtypes.
nb::object to_readable_numpy(const char* op, nb::handle tensor);

/// `to_numpy` with those as integers. Like the last, it is for the library's own use, not for a user to keep.
nb::object to_raw_numpy(nb::handle tensor);

/// `__dlpack__`
nb::object to_dlpack(nb::handle tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                     nb::handle copy);

/// `__dlpack_device__`
nb::tuple dlpack_device(const Tensor& tensor);

/// Adds the private class through which NumPy reads a tensor.
void bind_host_buffer(nb::module_& module);

}  // namespace sternway::python
