#pragma once

#include <string_view>

#include "sternway/kernel.h"

namespace sternway {

/// Calls the kernel, and books its time under `op` if this thread has a `Profile`.
void run_profiled(std::string_view op, Kernel kernel, const KernelCall& call);

}  // namespace sternway
