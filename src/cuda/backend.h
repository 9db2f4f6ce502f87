#pragma once

#include "runtime/registry.h"

namespace sternway::cuda {

void register_backend(Registry& registry);

}  // namespace sternway::cuda
