#pragma once

#include "cpu/simd/math.h"
#include "cpu/simd/memory.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Gives -inf for a row of -inf, and may ignore a NaN.
template <class T>
STERNWAY_INLINE Compute<T> max_of(const T* row, int64_t count) {
  using C = Compute<T>;
  constexpr int kWidth = kLanes<C>;
  if (count < kWidth) return reduce_max(load_partial(row, count, -kInfinity<C>));
  const Vector<C> last = load(row + count - kWidth);
  Vector<C> best[4] = {last, last, last, last};
  int64_t i = 0;
  for (; i + 4 * kWidth <= count; i += 4 * kWidth) {
    STERNWAY_UNROLL
    for (int k = 0; k < 4; ++k) best[k] = max(best[k], load(row + i + k * kWidth));
  }
  for (; i + kWidth < count; i += kWidth) best[0] = max(best[0], load(row + i));
  return reduce_max(max(max(best[0], best[1]), max(best[2], best[3])));
}

}  // namespace sternway::cpu::STERNWAY_ISA
