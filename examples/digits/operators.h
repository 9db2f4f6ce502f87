// The operators that sternway lacks, added from outside: a definition, a kernel and a gradient rule each.
// They take contiguous float32 tensors on the CPU.
#pragma once

#include <sternway/tensor.h>

namespace digits {

struct MatmulOptions {
  /// Gives [B, F * N], the form in which `frame` cuts windows of whole frames.
  bool flatten = false;
};

/// `x` [B, F, K] times `weights` [K, N] is [B, F, N].
sternway::Tensor matmul(const sternway::Tensor& x, const sternway::Tensor& weights,
                        const MatmulOptions& options = {});

/// Adds `offsets` [N] to each run of N elements along the last axis of `x`.
sternway::Tensor bias(const sternway::Tensor& x, const sternway::Tensor& offsets);

/// max(x, 0); NaN stays NaN.
sternway::Tensor relu(const sternway::Tensor& x);

}  // namespace digits
