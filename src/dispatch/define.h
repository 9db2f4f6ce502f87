#pragma once

// What the library's own operators may ask of the call path.
#include "runtime/registry.h"
#include "sternway/operator.h"

namespace sternway {

/// `register_operator` on a registry that may still be under construction.
Operator define(Registry& registry, OperatorDefinition definition);

/// Throws unless `out` can receive the result that `spec` describes.
void check_out(std::string_view op, const Tensor& out, const OutputSpec& spec, Device device);

}  // namespace sternway
