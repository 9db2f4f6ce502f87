#pragma once

// The shim's libcuda.so.1, which knows each thread's context. Device 0 has memory pools, and device 1 has
// none.
#include <array>

namespace cuda_shim {

struct DeviceContext {
  /// As in CUDA 12, setting a device creates its context.
  bool created = false;
};

extern std::array<DeviceContext, 2> contexts;
extern thread_local DeviceContext* current_context;

/// The one stream that is being captured.
inline void* const capturing_stream = &contexts;

}  // namespace cuda_shim
