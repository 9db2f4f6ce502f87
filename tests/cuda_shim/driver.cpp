#include "driver.h"

std::array<cuda_shim::DeviceContext, 2> cuda_shim::contexts;
thread_local cuda_shim::DeviceContext* cuda_shim::current_context = nullptr;

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int cuCtxGetCurrent(void** context) {
  *context = cuda_shim::current_context;
  return 0;
}

extern "C" int cuCtxSetCurrent(void* context) {
  cuda_shim::current_context = static_cast<cuda_shim::DeviceContext*>(context);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
