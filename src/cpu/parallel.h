#pragma once

#include <cstddef>

#include "base/portable.h"
#include "sternway/context.h"

namespace sternway::cpu {

/// Below this, waking another thread costs more than it saves.
inline constexpr int64_t kInlineNanoseconds = 20'000;

/// A rough time for moving `bytes` through the cache, which is all that `Work` needs.
constexpr int64_t nanoseconds_to_copy(int64_t bytes) { return bytes / 16 + 1; }

struct Work {
  int64_t items = 1;
  /// A rough time for one item.
  int64_t nanoseconds_each = 1;
  /// Memory for each thread, aligned to 64. It comes from the stack when it is small.
  int64_t scratch_bytes = 0;
  /// Treats subnormal operands and results as zero, where the CPU can.
  bool flush_subnormals = false;
};

using ItemFunction = void (*)(const void* closure, int64_t item, std::byte* scratch);

void run_items(const Context& context, const Work& work, ItemFunction function, const void* closure);

/// Calls `body(item, scratch)` once for each item, in any order, on the context's threads if that pays.
/// Whatever the caller's floating-point mode, `body` rounds to nearest and does not trap. The first exception
/// is rethrown once every thread has stopped; that includes an interrupt's (base/interrupt.h).
template <class Body>
void parallel_for(const Context& context, const Work& work, const Body& body) {
  const ItemFunction function = [](const void* closure, int64_t item, std::byte* scratch) {
    (*static_cast<const Body*>(closure))(item, scratch);
  };
  run_items(context, work, function, &body);
}

}  // namespace sternway::cpu
