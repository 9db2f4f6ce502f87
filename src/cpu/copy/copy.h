#pragma once

#include "base/loop_nest.h"
#include "sternway/context.h"
#include "sternway/view.h"

namespace sternway::cpu {

/// Whether a result of this size and its input outgrow a core's share of the cache, so that it is better
/// written past it.
bool is_streamed(int64_t bytes);

/// Elements on a grid whose shape is given separately. Strides are in elements.
struct Strided {
  void* data;
  Dims strides;
};

/// Copies a box of elements of `size` bytes on this thread. Source and target do not overlap.
void copy_box(const Dims& shape, int64_t size, const Strided& source, const Strided& target);

/// The same on the context's threads.
void copy_box(const Context& context, const Dims& shape, int64_t size, const Strided& source,
              const Strided& target);

/// Sets every element of a box to the first `size` bytes of `element` and zeros after it, on the context's
/// threads.
void fill_box(const Context& context, const Dims& shape, int64_t size, std::uint64_t element,
              const Strided& target);

}  // namespace sternway::cpu
