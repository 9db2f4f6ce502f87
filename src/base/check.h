#pragma once

#include <cstdint>
#include <locale>
#include <ostream>
#include <sstream>
#include <string>
#include <string_view>

#include "sternway/error.h"
#include "sternway/view.h"

namespace sternway {

std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, DType dtype);
std::ostream& operator<<(std::ostream& stream, Device device);
std::ostream& operator<<(std::ostream& stream, Layout layout);

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

/// Throws "`op`: `parts`". Out of line, so that a check that passes formats nothing.
template <class Exception = ValueError, class... Parts>
[[noreturn, gnu::noinline, gnu::cold]] void fail(std::string_view op, const Parts&... parts) {
  throw Exception(join(op, ": ", parts...));
}

/// `axis` counted from the front. A 0-D tensor accepts 0 and -1.
inline int checked_axis(std::string_view op, std::int64_t axis, const Dims& shape) {
  const int rank = shape.empty() ? 1 : shape.size();
  if (axis < -rank || axis >= rank) {
    fail(op, "axis is ", axis, ", but the input has shape ", shape, "; it must be in [", -rank, ", ", rank,
         ")");
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// The bytes of a contiguous tensor. Throws for a negative extent, and for a size that overflows even with
/// its zero extents left out, so that any partial product of a checked shape is safe.
std::int64_t checked_bytes(std::string_view op, const Dims& shape, DType dtype);

/// a * b + c for the size of something; throws MemoryError if it overflows.
inline std::int64_t checked_size(std::string_view op, std::int64_t a, std::int64_t b, std::int64_t c = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) {
    fail<MemoryError>(op, "a size of ", a, " * ", b, " + ", c, " does not fit in 64 bits");
  }
  return result;
}

}  // namespace sternway
