#pragma once

// For reductions that take each slice as one contiguous row, whichever axes it runs along.
#include "rules/attributes.h"
#include "runtime/staging.h"

namespace sternway {

/// `view` with `axes` moved to the end. Packed, it is a matrix with a row for each slice.
inline View with_slices_last(const View& view, AxisMask axes) {
  View moved = view;
  moved.shape = moved.strides = {};
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < view.rank(); ++axis) {
      if (has_axis(axes, axis) != reduced) continue;
      moved.shape.push_back(view.shape[axis]);
      moved.strides.push_back(view.strides[axis]);
    }
  }
  return moved;
}

/// `count` contiguous rows of `length` elements, and one value for each row.
struct SliceRows {
  const void* x;
  int64_t count;
  int64_t length;
  /// The result of a reduction, or the upstream gradient of one.
  void* by_row;
  /// Rows like `x`; null for a reduction.
  void* x_grad = nullptr;
};

/// Calls `reduce(rows)` for an operator from x to y, with `LogsumexpOptions`.
template <class Reduce>
void reduce_slice_rows(const KernelCall& call, const Reduce& reduce) {
  const View& x = call.inputs[0];
  const AxisMask axes = reduced_axes(call.attributes.as<LogsumexpOptions>(), x.rank());
  Scratch scratch(call.context);
  const View rows = packed(call.context, scratch, with_slices_last(x, axes));
  write_packed(call.context, call.outputs[0], [&](const View& y) {
    reduce(
        SliceRows{.x = rows.data(), .count = y.numel(), .length = x.numel() / y.numel(), .by_row = y.data()});
  });
}

/// The same for its gradient, from x, y and y_grad to x_grad.
template <class Differentiate>
void differentiate_slice_rows(const KernelCall& call, const Differentiate& differentiate) {
  const View& x = call.inputs[0];
  const AxisMask axes = reduced_axes(call.attributes.as<LogsumexpOptions>(), x.rank());
  Scratch scratch(call.context);
  const View rows = packed(call.context, scratch, with_slices_last(x, axes));
  const View y_grad = packed(call.context, scratch, call.inputs[2]);
  write_packed(call.context, with_slices_last(call.outputs[0], axes), [&](const View& x_grad) {
    differentiate(SliceRows{.x = rows.data(),
                            .count = y_grad.numel(),
                            .length = x.numel() / y_grad.numel(),
                            .by_row = y_grad.data(),
                            .x_grad = x_grad.data()});
  });
}

}  // namespace sternway
