#include "cuda/device/status.h"

#include <dlfcn.h>

#include "base/check.h"

namespace sternway::cuda {
namespace {

/// A call of the driver, which the runtime has loaded by the time that a device is used. It returns 0 on
/// success.
template <class Parameter>
auto driver_call(const char* name) {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (function == nullptr) throw DeviceError(join("the NVIDIA driver has no ", name));
  return reinterpret_cast<int (*)(Parameter)>(function);
}

struct ContextCalls {
  int (*get_current)(void**) = driver_call<void**>("cuCtxGetCurrent");
  int (*set_current)(void*) = driver_call<void*>("cuCtxSetCurrent");
};

const ContextCalls& context_calls() {
  static const ContextCalls calls;
  return calls;
}

}  // namespace

void throw_status(cudaError_t status, const char* call) {
  cudaGetLastError();  // or the next caller of this function, in any library, would get our error
  const std::string message = join(call, " failed: ", cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw MemoryError(message);
  const bool lacks_code =
      status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  throw DeviceError(
      message +
      (lacks_code ? "; this build has no code for the GPU, so build sternway again on this machine" : ""));
}

DeviceGuard::DeviceGuard(int index) {
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  context_calls().get_current(&previous_context_);
  if (previous_context_ != nullptr && current == index) return;
  check(cudaSetDevice(index), "cudaSetDevice");
  // A thread without a context would get device 0's at its next call anyway.
  switched_ = previous_context_ != nullptr || index != 0;
}

DeviceGuard::~DeviceGuard() {
  if (switched_) context_calls().set_current(previous_context_);  // a failure shows in the caller's next call
}

}  // namespace sternway::cuda
