#pragma once

// Operators that the tape and the value types need, and that are not public.
#include "sternway/tensor.h"

namespace sternway {

/// The sum of two floating tensors of one shape.
Tensor add(const Tensor& a, const Tensor& b);

/// A new tensor that holds `value`, cast to `dtype`, everywhere.
Tensor filled(std::string_view op, const Dims& shape, DType dtype, Device device, double value);

}  // namespace sternway
