#pragma once

#include <array>
#include <cstdint>
#include <cstdlib>

#include "base/portable.h"
#include "sternway/dims.h"

namespace sternway {

/// A set of axes: bit i stands for axis i.
using AxisMask = unsigned;
inline constexpr AxisMask kAllAxes = (1U << kMaxRank) - 1;

constexpr bool has_axis(AxisMask axes, int axis) { return ((axes >> axis) & 1U) != 0; }

/// Nested loops over `N` views of one shape, outermost first. There is always at least one loop.
template <int N>
struct LoopNest {
  int rank = 1;
  int64_t extent[kMaxRank] = {1};
  int64_t stride[N][kMaxRank] = {};

  STERNWAY_HOST_DEVICE int64_t count() const {
    int64_t product = 1;
    for (int loop = 0; loop < rank; ++loop) product *= extent[loop];
    return product;
  }

  int64_t inner_extent() const { return extent[rank - 1]; }
  int64_t inner_stride(int view) const { return stride[view][rank - 1]; }

  /// The nest without its innermost loop.
  LoopNest outer() const {
    if (rank == 1) return {};
    LoopNest result = *this;
    --result.rank;
    return result;
  }

  /// Each view's element offset at step `index` of the whole nest.
  std::array<int64_t, N> offsets(int64_t index) const {
    std::array<int64_t, N> result{};
    for (int loop = rank - 1; loop >= 0; --loop) {
      const int64_t position = loop == 0 ? index : index % extent[loop];
      if (loop > 0) index /= extent[loop];
      for (int view = 0; view < N; ++view) result[view] += position * stride[view][loop];
    }
    return result;
  }
};

/// The fewest loops that cover `axes` of `shape`: ordered so that the first view's smallest stride is
/// innermost, without axes of extent 1, and with neighbours merged wherever every view allows it.
template <int N>
LoopNest<N> plan_loops(const Dims& shape, const std::array<const Dims*, N>& strides,
                       AxisMask axes = kAllAxes) {
  // A broadcast axis goes outside: innermost, it would break up the other views' contiguous runs.
  const auto distance = [&](int axis) {
    return static_cast<std::uint64_t>(std::abs((*strides[0])[axis])) - 1;
  };
  std::array<int, kMaxRank> order{};
  int used = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!has_axis(axes, axis) || shape[axis] == 1) continue;
    int place = used++;
    for (; place > 0 && distance(order[place - 1]) < distance(axis); --place) order[place] = order[place - 1];
    order[place] = axis;
  }

  LoopNest<N> nest;
  for (int i = 0; i < used; ++i) {
    const int axis = order[i];
    bool merges = i > 0;
    for (int view = 0; view < N; ++view) {
      merges = merges && nest.inner_stride(view) == (*strides[view])[axis] * shape[axis];
    }
    if (i > 0 && !merges) nest.extent[nest.rank++] = 1;
    nest.extent[nest.rank - 1] *= shape[axis];
    for (int view = 0; view < N; ++view) nest.stride[view][nest.rank - 1] = (*strides[view])[axis];
  }
  return nest;
}

}  // namespace sternway
