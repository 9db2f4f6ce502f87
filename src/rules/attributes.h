#pragma once

// The attributes of the built-in operators that options.h does not have, and what kernels read from them.
#include <cstdint>
#include <vector>

#include "base/loop_nest.h"
#include "sternway/kernel.h"
#include "sternway/options.h"

namespace sternway {

struct FrameAttributes {
  int64_t frame_length = 0;
  int64_t hop_length = 0;
  FrameOptions options;
};

struct JoinAttributes {
  int axis = 0;
  IntegerOrList sections{};
  std::optional<std::vector<bool>> needed{};
};

/// The axis, counted from the front, is all that kernels need: each piece has its shape, even an unneeded
/// one.
inline int join_axis(const KernelCall& call) {
  const int axis = call.attributes.as<JoinAttributes>().axis;
  return axis < 0 ? axis + call.inputs[0].rank() : axis;
}

/// Row i of the result is the sum, in order, of the input rows `sources[splits[i]]` to `sources[splits[i + 1]
/// - 1]`. This is gather, scatter, padding and merging at once, and so is its gradient.
struct RowGroups {
  /// The leading axes that number the rows of the input and of the result; the remaining axes are a row.
  Dims input_rows;
  Dims output_rows;
  std::vector<int64_t> sources{};
  std::vector<int64_t> splits{};
  /// The bytes of the element that fills the row of an empty group; a complex one is real.
  std::uint64_t fill = 0;
};

/// The axis that softmax and its relatives normalise; none for 0-D.
inline AxisMask reduced_axes(const SoftmaxOptions& options, int rank) {
  return rank == 0 ? 0 : 1U << (options.axis < 0 ? options.axis + rank : options.axis);
}

inline AxisMask reduced_axes(const LogsumexpOptions& options, int rank) {
  AxisMask axes = options.axis.empty() ? (1U << rank) - 1 : 0;
  for (const int64_t axis : options.axis) axes |= reduced_axes(SoftmaxOptions{static_cast<int>(axis)}, rank);
  return axes;
}

/// The strides that spread `reduced`, with or without its kept axes, over the `rank` axes that it came from.
inline Dims broadcast_strides(const View& reduced, AxisMask axes, int rank) {
  const bool keepdim = reduced.rank() == rank;
  Dims strides;
  for (int axis = 0, kept = 0; axis < rank; ++axis) {
    strides.push_back(has_axis(axes, axis) ? 0 : reduced.strides[keepdim ? axis : kept++]);
  }
  return strides;
}

}  // namespace sternway
