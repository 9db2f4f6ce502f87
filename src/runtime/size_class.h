#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include "runtime/environment.h"

namespace sternway {

inline constexpr std::size_t kBlockAlignment = 64;
inline constexpr std::size_t kLargestRequest = std::size_t{1} << 62;

struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

/// Four classes to each power of two, so a block is less than a quarter larger than its request.
inline SizeClass size_class(std::size_t bytes) {
  const std::size_t last = std::max(bytes, kBlockAlignment) - 1;
  const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 3;
  const std::size_t quarters = last >> shift;
  return {shift * 4 + quarters - 4, (quarters + 1) << shift};
}

/// The most bytes that an allocator keeps for reuse.
inline std::size_t cache_limit_setting() {
  return static_cast<std::size_t>(integer_setting("STERNWAY_CACHE_MB", 1024, 0, std::int64_t{1} << 30)) << 20;
}

}  // namespace sternway
