#pragma once

#include <new>
#include <stdexcept>

#include "base/check.h"

namespace sternway {

/// For `catch (...)` around lists as long as an axis, which an empty or broadcast tensor can make any length.
[[noreturn]] inline void rethrow_naming_memory(std::string_view op) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    fail<MemoryError>(op, "the host is out of memory");
  } catch (const std::length_error&) {
    fail<MemoryError>(op, "the host is out of memory");
  }
}

}  // namespace sternway
