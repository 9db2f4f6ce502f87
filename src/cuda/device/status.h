#pragma once

#include <cuda_runtime.h>

namespace sternway::cuda {

/// Throws MemoryError or DeviceError, naming `call`.
[[noreturn]] void throw_status(cudaError_t status, const char* call);

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw_status(status, call);
}

/// Makes a device the thread's current one, and puts the caller's context back at the end of the scope.
///
/// It restores the driver's context, not the device's number. A fresh thread has no context and reports
/// device 0, and setting that device would create a context on a GPU that the process may never use.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index);
  ~DeviceGuard();
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  void* previous_context_ = nullptr;
  bool switched_ = false;
};

}  // namespace sternway::cuda
