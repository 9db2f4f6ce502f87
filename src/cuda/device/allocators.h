#pragma once

#include <memory>

#include "sternway/context.h"

namespace sternway::cuda {

/// The default source of one GPU's memory.
class DeviceAllocator : public Allocator {
 public:
  /// Returns what is kept for reuse to the driver.
  virtual void release_idle() = 0;
};

/// It creates no context on the device before its first allocation.
std::unique_ptr<DeviceAllocator> make_allocator(int index);

}  // namespace sternway::cuda
