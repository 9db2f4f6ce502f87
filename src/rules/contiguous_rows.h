#pragma once

#include "runtime/staging.h"

namespace sternway {

/// Calls `run(scores, grad)` with views whose classes are contiguous; their other strides may be anything.
/// `grad` may be null.
template <class Run>
void with_contiguous_rows(const Context& context, const View& scores, const View* grad, const Run& run) {
  const int last = scores.rank() - 1;
  const auto usable = [last](const View& view) { return view.strides[last] == 1 || view.shape[last] == 1; };
  Scratch scratch(context);
  const View input = usable(scores) ? scores : packed(context, scratch, scores);
  if (grad == nullptr || usable(*grad)) return run(input, grad);
  write_packed(context, *grad, [&](const View& output) { run(input, &output); });
}

}  // namespace sternway
