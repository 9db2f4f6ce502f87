#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string_view>

#include "status.h"

namespace sternway_opencl {

enum class Program : std::uint8_t { copy, arithmetic, softmax, ctc };

/// How work is laid out on a device. It is fixed when the programs are compiled.
struct Geometry {
  /// The size of every work-group, a power of two.
  std::int64_t group;
  /// The width of a work-item's vectors.
  std::int64_t lanes;
};

struct KernelName {
  Program program;
  /// A literal.
  const char* name;
  bool in_float64 = false;
};

struct Argument {
  const void* value;
  std::size_t size;
};

/// A device's programs, each compiled at its first use and then kept. Thread-safe.
class Programs {
 public:
  Programs(cl_context context, cl_device_id device, Geometry geometry)
      : context_(context), device_(device), geometry_(geometry) {}

  /// Queues `groups` work-groups, at least one.
  void launch(cl_command_queue queue, KernelName kernel, std::int64_t groups,
              std::span<const Argument> arguments);

 private:
  struct Entry {
    /// A kernel object holds its arguments, so setting them and queueing it must not interleave.
    std::mutex mutex;
    Owned<cl_program> program;
    std::map<std::string_view, Owned<cl_kernel>> kernels;
  };

  Owned<cl_program> build(Program program, bool in_float64) const;

  cl_context context_;
  cl_device_id device_;
  Geometry geometry_;
  /// By program, and then in float32 and in float64.
  std::array<std::array<Entry, 2>, 4> entries_;
};

}  // namespace sternway_opencl
