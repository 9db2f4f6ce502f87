#pragma once

// Using accelerator plug-ins. To write one, see plugin.h.
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sternway/device.h"
#include "sternway/dtype.h"
#include "sternway/error.h"

namespace sternway {

/// A plug-in did not load. It is thrown as such for a name that is taken, and otherwise as one of the four
/// below.
class PluginError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// There is no file at the path.
class PluginNotFoundError : public PluginError {
 public:
  using PluginError::PluginError;
};

/// The file is no loadable library, has no entry point, or gives incomplete tables.
class InvalidPluginError : public PluginError {
 public:
  using PluginError::PluginError;
};

/// The plug-in was built for another version of plugin.h.
class PluginVersionError : public PluginError {
 public:
  using PluginError::PluginError;
};

/// The plug-in reported a failure, registered a bad kernel, or found no device.
class PluginStartError : public PluginError {
 public:
  using PluginError::PluginError;
};

/// Loads the shared library at `path` for good, and returns its devices, whose `Backend` is a value of its
/// own in this process. Loading it again only returns them. If it throws, nothing has been registered.
///
/// The plug-ins that STERNWAY_PLUGINS lists, separated by colons, are loaded by the first call that could
/// show them: `devices`, `kernels`, or `parse_device` with a name that is not yet known.
std::vector<Device> load_plugin(const std::string& path);

enum class Support : std::uint8_t {
  missing,
  /// Made of a plug-in's basic kernels.
  composed,
  native,
};

/// How `device` serves `op` for a dense first input of `dtype`. Throws ValueError for an unknown operator.
Support support_of(std::string_view op, Device device, DType dtype);

/// Whether an operator that a plug-in lacks copies its inputs to the CPU, runs there and copies the results
/// back, instead of throwing TypeError. It holds for all threads, and is off unless STERNWAY_CPU_FALLBACK
/// is 1.
void set_cpu_fallback(bool enabled);
bool get_cpu_fallback();

/// A further stream on a plug-in's device, for a `ContextScope`. The destructor waits for its work.
class PluginStream {
 public:
  /// Throws DeviceError unless the device is a plug-in's and has streams.
  explicit PluginStream(Device device);
  ~PluginStream();
  PluginStream(const PluginStream&) = delete;
  PluginStream& operator=(const PluginStream&) = delete;

  void* handle() const { return handle_; }

 private:
  Device device_;
  void* handle_;
};

}  // namespace sternway
