#pragma once

#include <cuda_runtime.h>

namespace sternway::cuda {

/// Throws MemoryError or DeviceError, naming `call`.
[[noreturn]] void throw_status(cudaError_t status, const char* call);

inline void check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw_status(status, call);
}

/// Makes a device the thread's current one, and puts the caller's back at the end of the scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(int index) : index_(index) {
    check(cudaGetDevice(&previous_), "cudaGetDevice");
    if (previous_ != index_) check(cudaSetDevice(index_), "cudaSetDevice");
  }
  ~DeviceGuard() {
    if (previous_ != index_) cudaSetDevice(previous_);  // a failure here would show in the caller's next call
  }
  DeviceGuard(const DeviceGuard&) = delete;
  DeviceGuard& operator=(const DeviceGuard&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace sternway::cuda
