#pragma once

// The walk that elementwise kernels share.
#include "base/loop_nest.h"
#include "cpu/parallel.h"
#include "sternway/view.h"

namespace sternway::cpu {

/// Elements per piece of work: enough to hide the cost of finding it.
inline constexpr int64_t kRunPiece = 16 << 10;

/// Calls `body(offsets, count)` on contiguous runs that cover views of one shape, with each view's
/// offset in elements. Returns false, with nothing done, if their runs are too short for that to pay.
template <int N, class Body>
bool for_each_run(const Context& context, const std::array<const View*, N>& views, const Body& body) {
  constexpr int64_t kShortestRun = 32;
  std::array<const Dims*, N> strides{};
  int64_t bytes_each = 0;
  for (int view = 0; view < N; ++view) {
    strides[view] = &views[view]->strides;
    bytes_each += size_of(views[view]->dtype);
  }
  const LoopNest<N> nest = plan_loops<N>(views[0]->shape, strides);
  const int64_t length = nest.inner_extent();
  if (nest.rank > 1 && length < kShortestRun) return false;
  for (int view = 0; view < N; ++view) {
    if (length > 1 && nest.inner_stride(view) != 1) return false;
  }

  const int64_t pieces = ceil_div(length, kRunPiece);
  const Work work{nest.count() / length * pieces,
                  nanoseconds_to_copy(std::min(length, kRunPiece) * bytes_each / 2)};
  parallel_for(context, work, [&](int64_t item, std::byte* /*scratch*/) {
    const int64_t first = item % pieces * kRunPiece;
    body(nest.offsets(item / pieces * length + first), std::min(kRunPiece, length - first));
  });
  return true;
}

}  // namespace sternway::cpu
