#pragma once

#include <vector>

#include "programs.h"

namespace sternway_opencl {

/// An OpenCL device with a context of its own. A stream is an in-order command queue. Thread-safe.
class Device {
 public:
  explicit Device(cl_device_id id);

  Geometry geometry() const { return geometry_; }
  bool has_float64() const { return has_float64_; }
  Programs& programs() { return programs_; }

  /// `contents` may be null.
  Owned<cl_mem> allocate(std::size_t bytes, const void* contents = nullptr) const;

  cl_command_queue queue(sternway_stream stream) const {
    return stream != nullptr ? static_cast<cl_command_queue>(stream) : default_queue_.get();
  }
  sternway_stream create_stream();
  void destroy_stream(sternway_stream stream);
  /// Waits for all streams.
  void synchronize();

 private:
  Owned<cl_command_queue> create_queue() const;

  cl_device_id id_;
  Geometry geometry_;
  bool has_float64_;
  cl_ulong largest_buffer_;
  Owned<cl_context> context_;
  Owned<cl_command_queue> default_queue_;
  Programs programs_;
  std::mutex streams_mutex_;
  std::vector<Owned<cl_command_queue>> streams_;
};

/// The plug-in's state.
using Devices = std::vector<std::unique_ptr<Device>>;

/// The usable devices of all platforms that can be opened, GPUs first. Throws if there is none.
Devices find_devices();

inline Device& device_of(const sternway_context* context) {
  return *(*static_cast<Devices*>(context->state))[static_cast<std::size_t>(context->device)];
}

inline cl_command_queue queue_of(const sternway_context* context) {
  return device_of(context).queue(context->stream);
}

}  // namespace sternway_opencl
