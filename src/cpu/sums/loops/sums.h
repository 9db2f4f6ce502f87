#pragma once

#include <cstdint>

#include "sternway/dtype.h"

namespace sternway::cpu {

/// Adds `rows` runs of `count` elements to running sums, in rising order; the runs of sums may overlap. Sums
/// of a half or float8 type are floats, integers wrap, and bools are or-ed. Strides are in elements.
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
  /// By dtype.
  void (*accumulate[kAllDTypes.size()])(const Accumulation& job);
};

}  // namespace sternway::cpu
