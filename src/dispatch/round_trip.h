#pragma once

// The way through the CPU for an operator that a plug-in lacks.
#include "runtime/registry.h"
#include "sternway/operator.h"

namespace sternway {

/// Whether the user has opted in, and the CPU has the kernel.
bool may_round_trip(const detail::OperatorEntry& entry, const Tensor& leader);

/// Fills the `results` that are defined. The CPU checks the arguments again, now that it can read them all.
void round_trip(const Operator& op, const Context& context, std::span<const Tensor> inputs,
                const Attributes& attributes, std::span<const Tensor> results);

}  // namespace sternway
