#pragma once

// For kernels whose loops need contiguous memory: views that are not get a packed twin in scratch.
#include "sternway/context.h"
#include "sternway/view.h"

namespace sternway {

/// Runs the device's `assign` kernel on two views of one shape and dtype that do not overlap.
void copy_view(const Context& context, const View& source, const View& target);

/// The same with its `cast` kernel, for views of any two dtypes.
void cast_view(const Context& context, const View& source, const View& target);

/// Uninitialised contiguous scratch, otherwise like `view`.
View scratch_like(Scratch& scratch, const View& view);

/// `input` if it is contiguous, or else a contiguous copy.
View packed(const Context& context, Scratch& scratch, const View& input);

/// Calls `write` with a contiguous view whose elements end up in `output`.
template <class Write>
void write_packed(const Context& context, const View& output, const Write& write) {
  if (output.is_contiguous()) return write(output);
  Scratch scratch(context);
  const View staged = scratch_like(scratch, output);
  write(staged);
  copy_view(context, staged, output);
}

}  // namespace sternway
