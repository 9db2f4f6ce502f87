#pragma once

// The probe is the example plug-in behind a wrapper that counts its calls, fails them on request, and checks
// the host's side of plugin.h. The environment variable PROBE_VARIANT picks its tables and is its name.
#include <cstdint>

#include "sternway/plugin.h"

struct Probe {
  std::int64_t calls = 0;
  /// The call that makes `calls` reach this fails with `failure`, and leaves its name in `failed`.
  std::int64_t failing_call = -1;
  sternway_status failure = STERNWAY_FAILED;
  const char* failed = nullptr;

  /// Allocations beyond this many live bytes run out of memory.
  std::int64_t capacity = INT64_MAX;
  std::int64_t allocations = 0;
  std::int64_t live_bytes = 0;
  std::int64_t live_streams = 0;
  /// Starts that have not been stopped.
  std::int64_t running = 0;
  /// The device and the stream of the latest call.
  std::int32_t device = 0;
  sternway_stream stream = nullptr;
  /// A promise that the host broke.
  const char* breach = nullptr;
};

extern "C" STERNWAY_PLUGIN_EXPORT Probe* probe_controls();
