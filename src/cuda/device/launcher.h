#pragma once

#include "cuda/device/status.h"
#include "runtime/registry.h"

namespace sternway::cuda {

/// Registers `Launcher` as the kernel of `op`. It runs with the context's device current.
template <Kernel Launcher>
void serve(Registry& registry, std::string_view op, Layout layout, std::span<const DType> dtypes) {
  registry.add_kernel(op, Backend::cuda, layout, dtypes, [](const KernelCall& call) {
    const DeviceGuard guard(call.context.device.index);
    Launcher(call);
  });
}

}  // namespace sternway::cuda
