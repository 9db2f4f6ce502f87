#pragma once

#include <cstdint>

#include "sternway/dtype.h"

namespace sternway::cpu {

/// Converts `count` contiguous elements. `target` may be `source` when both have one width.
using CastLoop = void (*)(const void* source, void* target, std::int64_t count);

struct CastLoops {
  static constexpr std::size_t kDTypes = kAllDTypes.size();

  /// By source dtype, then target dtype.
  CastLoop table[kDTypes * kDTypes];

  CastLoop between(DType from, DType to) const {
    return table[static_cast<std::size_t>(from) * kDTypes + static_cast<std::size_t>(to)];
  }
};

}  // namespace sternway::cpu
