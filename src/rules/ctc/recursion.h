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
#include "sternway/options.h"

namespace sternway {

/// Zero is a very small weight: an emission's exponent stops at the first floor, and at least every 16 frames
/// a state's is lifted to the second. The sum of two states' exponents then stays above -2^31.
inline constexpr int kEmissionFloor = -(1 << 25);
inline constexpr int kStateFloor = -(1 << 28);

/// Whether a total weight of about 2^exponent owes nothing to the floors. All paths that met one weigh less
/// than 2^kEmissionFloor together, times 2^3 per frame for their number and their mantissas.
STERNWAY_HOST_DEVICE inline bool clears_floors(int64_t exponent, int64_t frames) {
  return exponent > kEmissionFloor + 3 * frames + 256;
}

/// The exact route, for a sequence whose every path needs a score like -1e30: a logarithm in two parts, so
/// that the ordinary scores in `fine` survive beside the huge ones in `coarse`. A frame's
/// largest log-weight may be huge and on no path, so the shifts are put back in this form too, where they
/// cancel.
struct SplitLog {
  double coarse = 0;
  double fine = -INFINITY;
  /// The bits of a float64 score that neither part can hold. They count for the loss, but decide nothing.
  double rest = 0;

  /// `coarse` keeps 32 bits, which makes its sums exact in any order.
  STERNWAY_HOST_DEVICE static SplitLog of(double score) {
    if (!(fabs(score) >= 0x1p20) || score == -INFINITY) return {0, score};
    int exponent = 0;
    const double fraction = frexp(score, &exponent);
    const double coarse = ldexp(trunc(ldexp(fraction, 32)), exponent - 32);
    return fabs(score) < 0x1p52 ? SplitLog{coarse, score - coarse} : SplitLog{coarse, 0, score - coarse};
  }

  STERNWAY_HOST_DEVICE double value() const { return coarse + fine; }
  STERNWAY_HOST_DEVICE double exact_value() const { return coarse + (rest + fine); }
  STERNWAY_HOST_DEVICE bool is_zero() const { return fine == -INFINITY || coarse == -INFINITY; }

  STERNWAY_HOST_DEVICE friend SplitLog operator*(SplitLog a, SplitLog b) {
    return {a.coarse + b.coarse, a.fine + b.fine, a.rest + b.rest};
  }
  STERNWAY_HOST_DEVICE friend SplitLog operator/(SplitLog a, SplitLog b) {
    return {a.coarse - b.coarse, a.fine - b.fine, a.rest - b.rest};
  }

  STERNWAY_HOST_DEVICE friend SplitLog operator+(SplitLog a, SplitLog b) {
    if (a.is_zero() || b.is_zero()) return a.is_zero() ? b : a;
    const double lead = (a / b).value();
    SplitLog sum = lead < 0 ? b : a;
    sum.fine += log1p(exp(-fabs(lead)));
    return sum;
  }

  /// This weight's share of `total`.
  STERNWAY_HOST_DEVICE double share_of(SplitLog total) const {
    return is_zero() ? 0 : exp(fmin((*this / total).value(), 0.0));
  }
};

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
