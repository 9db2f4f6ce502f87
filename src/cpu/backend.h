#pragma once

#include "runtime/registry.h"

namespace sternway::cpu {

void register_backend(Registry& registry);

}  // namespace sternway::cpu
