#pragma once

#include <cstdint>

namespace sternway::cpu {

/// On `count` contiguous elements. A function of one argument ignores `b`.
using ElementwiseLoop = void (*)(const void* a, const void* b, void* result, std::int64_t count);

/// The tape's arithmetic, by `floating_index`. The half types have only `add`.
struct ArithmeticLoops {
  ElementwiseLoop add[4];
  ElementwiseLoop subtract[4];
  ElementwiseLoop multiply[4];
  ElementwiseLoop exp[4];
  /// Writes the sum of each of `rows` contiguous rows.
  void (*sum[4])(const void* x, void* sums, std::int64_t rows, std::int64_t length);
};

}  // namespace sternway::cpu
