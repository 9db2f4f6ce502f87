#pragma once

#include <cstdint>

#include "sternway/dtype.h"

namespace sternway::cpu {

/// Adds `rows` runs of `count` elements to running sums, in rising order; the runs of sums may overlap. Sums
/// of a half type are floats, integers wrap, and bools are or-ed. Strides are in elements.
struct Accumulation {
  const void* source;
  void* sums;
  std::int64_t rows;
  std::int64_t count;
  std::int64_t source_stride;
  std::int64_t sums_stride;
  /// How far on the source of a later call lies, for prefetching.
  std::int64_t ahead = 512;
};

struct SumLoops {
  struct ForDType {
    void (*accumulate)(const Accumulation& job);
    /// Null unless the dtype is floating.
    void (*add)(const void* a, const void* b, void* sum, std::int64_t count);
  };

  ForDType table[kAllDTypes.size()];

  const ForDType& of(DType dtype) const { return table[static_cast<std::size_t>(dtype)]; }
};

}  // namespace sternway::cpu
