#pragma once

// The arithmetic of CTC that every back end shares.
//
// Position u of a sequence with L labels has a blank state b[u] and, for u < L, a label state l[u] after it:
//     s     = b[u] + l[u-1]
//     b'[u] = s * p(blank)
//     l'[u] = (l[u] + (label u-1 differs ? s : b[u])) * p(label u)
// The fast route gives every state its own mantissa and integer exponent, so nothing underflows and no cell
// needs exp or log. Emissions are relative to their frame's largest score, so exponents only fall.
#include <cmath>

#include "base/logarithms.h"
#include "base/portable.h"
#include "rules/weights.h"
#include "sternway/options.h"

namespace sternway {

/// What the exact route keeps of one position and frame: the share of each state's weight that came from the
/// state before it. Posteriors flow back through these shares, so only the forward pass needs exact numbers.
struct ArrivalShares {
  /// Of s, that of l[u-1].
  double into_blank;
  /// Of l'[u], that of s or b[u].
  double into_label;
};

/// The posteriors of b[u] and l[u] at one frame.
struct StatePosteriors {
  double blank;
  double label;
};

/// One position's posteriors a frame earlier, without what l[u] gets from position u + 1. `to_left` is what
/// l[u-1] gets from this one.
STERNWAY_HOST_DEVICE inline StatePosteriors flow_back(StatePosteriors now, ArrivalShares shares, bool skips,
                                                      double& to_left) {
  const double arrived = now.label * shares.into_label;
  const double through_sum = now.blank + (skips ? arrived : 0);
  to_left = through_sum * shares.into_blank;
  return {through_sum - to_left + (skips ? 0 : arrived), now.label - arrived};
}

/// A sequence's weight in the reduced loss.
STERNWAY_HOST_DEVICE inline double loss_weight(const CtcOptions& options, int64_t batch, int64_t labels) {
  if (options.reduction != Reduction::mean) return 1;
  return 1 / (static_cast<double>(batch) * static_cast<double>(labels > 1 ? labels : 1));
}

/// What a sequence's gradient is multiplied by, besides the upstream gradient.
STERNWAY_HOST_DEVICE inline double gradient_weight(const CtcOptions& options, int64_t batch, int64_t frames,
                                                   int64_t labels) {
  return loss_weight(options, batch, labels) /
         static_cast<double>(options.norm_by_times && frames > 0 ? frames : 1);
}

/// A sequence's loss as a `C` would hold it. From logits only rounding could make it negative.
template <class C>
STERNWAY_HOST_DEVICE double settled_loss(const CtcOptions& options, double loss) {
  if (options.from_logits && loss <= 0) return 0;
  return static_cast<C>(loss) == INFINITY ? INFINITY : loss;
}

STERNWAY_HOST_DEVICE inline double reported_loss(const CtcOptions& options, double loss) {
  return options.zero_infinity && loss == INFINITY ? 0 : loss;
}

}  // namespace sternway
