#pragma once

#include <cstddef>

#include "sternway/context.h"
#include "sternway/view.h"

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
  /// These two take a contiguous view that has elements. This is queued on the stream, and `source` may be
  /// freed on return.
  virtual void write(const Context& context, const View& target, const void* source) = 0;
  /// Waits for the stream.
  virtual void read(const Context& context, void* target, const View& source) = 0;
  virtual void synchronize(const Context& context) = 0;
  virtual void wait_stream(int index, void* waiting, void* awaited) = 0;
  virtual void empty_cache() = 0;

 protected:
  static std::size_t bytes_of(const View& view) {
    return static_cast<std::size_t>(view.numel() * size_of(view.dtype));
  }
};

/// The runtime of an accelerator that exists; throws DeviceError for any other.
DeviceRuntime& runtime_of(Device device);

}  // namespace sternway
