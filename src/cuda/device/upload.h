#pragma once

#include <cstddef>
#include <span>

#include "sternway/context.h"

namespace sternway::cuda {

/// Copies host bytes to the device inside kernel arguments. Unlike a copy from pageable memory this never
/// waits, and a captured graph keeps the values instead of a host address. `target` is aligned to 16 bytes.
void upload(const Context& context, void* target, const void* source, std::size_t bytes);

/// `values` in scratch on the device.
template <class T>
const T* uploaded(const Context& context, Scratch& scratch, std::span<const T> values) {
  T* const copy = scratch.take<T>(std::ssize(values));
  upload(context, copy, values.data(), values.size_bytes());
  return copy;
}

}  // namespace sternway::cuda
