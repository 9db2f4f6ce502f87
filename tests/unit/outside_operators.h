#pragma once

// Operators defined as a user would, through the public headers alone.
#include "support.h"

namespace sternway::unit {

/// x * factor, in float32. Its kernel is for contiguous input of any layout, and does not work in place.
Operator scale_operator();
inline Tensor scale(const Tensor& x, float factor, const Tensor& out = {}) {
  return scale_operator()({x}, Attributes(factor), out);
}

/// Rows of a contiguous float32 matrix, with a row-sparse gradient.
Tensor lookup(const Tensor& table, const Indices& rows);

/// A copy whose gradient rule is the caller's.
using GradientRule = std::function<Tensor(const Tensor& upstream)>;
Tensor with_gradient(const Tensor& x, const GradientRule& rule);

}  // namespace sternway::unit
