#pragma once

// CTC's Hessian-vector product, as every back end computes it; recursion.h has the recursion itself.
//
// Moving the scores along a vector v changes a path's log-weight at the rate of the sum of v over the path's
// classes. A state's mean is the expectation of that sum over the paths that end in it, and mixes by the same
// shares as its weight. The means give each share's rate of change, its tangent, and those give the tangents
// of the posteriors on the way back. With p the softmax of a frame, or 0 for log-probabilities,
//     product = p * (v - <p, v>) - the tangent of the posterior
//     slope   = sum over frames of <p, v>, less the mean of all paths
#include "base/dispatch.h"
#include "rules/ctc/recursion.h"
#include "rules/sequences.h"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway {

struct StateMeans {
  double blank;
  double label;
};

/// The mean of the paths of two states together, and the tangent of the second one's share.
struct MixedMean {
  double mean;
  double share_tangent;
};

STERNWAY_HOST_DEVICE inline MixedMean mix_means(double first, double second, double share) {
  const double step = share * (second - first);
  return {first + step, step * (1 - share)};
}

/// Takes one position's means over a frame, at which v is `of_blank` and `of_label`. `left` is the mean of
/// l[u-1] before that frame. Returns the tangents of `shares`.
STERNWAY_HOST_DEVICE inline ArrivalShares advance_means(StateMeans& means, double left, ArrivalShares shares,
                                                        bool skips, double of_blank, double of_label) {
  const MixedMean into_blank = mix_means(means.blank, left, shares.into_blank);
  const MixedMean into_label =
      mix_means(means.label, skips ? into_blank.mean : means.blank, shares.into_label);
  means = {into_blank.mean + of_blank, into_label.mean + of_label};
  return {into_blank.share_tangent, into_label.share_tangent};
}

/// The tangents of what `flow_back` gives for `now` and `shares`, from the tangents of those two.
STERNWAY_HOST_DEVICE inline StatePosteriors flow_tangents_back(StatePosteriors now, ArrivalShares shares,
                                                               StatePosteriors tangents,
                                                               ArrivalShares share_tangents, bool skips,
                                                               double& to_left) {
  const double arrived = tangents.label * shares.into_label + now.label * share_tangents.into_label;
  const double through_sum = tangents.blank + (skips ? arrived : 0);
  const double sum_posterior = now.blank + (skips ? now.label * shares.into_label : 0);
  to_left = through_sum * shares.into_blank + sum_posterior * share_tangents.into_blank;
  return {through_sum - to_left + (skips ? 0 : arrived), tangents.label - arrived};
}

/// Calls `run(scores, vector, product)` with float32 or float64 views whose classes are contiguous.
template <class Run>
void with_hvp_rows(const KernelCall& call, const Run& run) {
  const View& scores = call.inputs[kLogits];
  const DType wide = compute_dtype(scores.dtype);
  const int last = scores.rank() - 1;
  const auto usable = [&](const View& view) {
    return view.dtype == wide && (view.strides[last] == 1 || view.shape[last] == 1);
  };
  Scratch scratch(call.context);
  const auto staged = [&](View view, bool is_input) {
    view.sequence_splits = scores.sequence_splits;
    if (usable(view)) return view;
    View twin = view;
    twin.dtype = wide;
    twin = scratch_like(scratch, twin);
    if (is_input) cast_view(call.context, view, twin);
    return twin;
  };
  const View product = staged(call.outputs[1], false);
  run(staged(scores, true), staged(call.inputs[kVector], true), product);
  if (!usable(call.outputs[1])) cast_view(call.context, product, call.outputs[1]);
}

}  // namespace sternway
