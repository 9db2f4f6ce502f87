#pragma once

#include <cstddef>

#include "sternway/context.h"

namespace sternway {

/// What an accelerator back end offers besides its kernels. Failures throw DeviceError or MemoryError.
class DeviceRuntime {
 public:
  virtual ~DeviceRuntime() = default;

  /// 0 without a driver.
  virtual int device_count() = 0;
  /// Throws, with the reason, unless the device exists.
  virtual void require(int index) = 0;
  virtual Allocator& allocator(int index) = 0;
  /// Queued on the stream; `source` may be freed on return.
  virtual void copy_to_device(const Context& context, void* target, const void* source,
                              std::size_t bytes) = 0;
  /// Waits for the stream.
  virtual void copy_to_host(const Context& context, void* target, const void* source, std::size_t bytes) = 0;
  virtual void synchronize(const Context& context) = 0;
  virtual void wait_stream(int index, void* waiting, void* awaited) = 0;
  virtual void empty_cache() = 0;
};

/// The runtime of an accelerator that exists; throws DeviceError for any other.
DeviceRuntime& runtime_of(Device device);

}  // namespace sternway
