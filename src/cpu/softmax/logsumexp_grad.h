#pragma once

#include "base/loop_nest.h"
#include "sternway/kernel.h"

namespace sternway::cpu {

/// The gradient of logsumexp as y_grad * exp(x - y), with no reduction. False, with nothing written, if the
/// shape does not suit that, if y is so coarse or so large that its rounding would show in the result, or if
/// a y_grad is tiny.
bool try_logsumexp_grad_from_result(const KernelCall& call, AxisMask axes);

}  // namespace sternway::cpu
