#pragma once

// The sweeps of lattice.h one node at a time. A GPU gives each node of a diagonal a thread; the CPU uses them
// for the exact route, and has vector loops for the fast one.
#include "rules/exact_weight.h"
#include "rules/transducer/lattice.h"

namespace sternway {

/// A lattice, and the memory for the shares of its arcs.
template <class C>
struct NodeSweep : TransducerLattice<C> {
  using TransducerLattice<C>::topology;
  using TransducerLattice<C>::frames;
  using TransducerLattice<C>::positions;

  /// [frames * positions + 1, arcs]: each incoming arc's share of a node's alpha, and last those of the end.
  /// The backward sweep turns them into the arcs' posteriors. Null if there is to be no such sweep.
  double* shares;

  /// The diagonals of nodes; the end lies on the next.
  STERNWAY_HOST_DEVICE int64_t diagonals() const { return frames + positions - 1; }
  STERNWAY_HOST_DEVICE int64_t first_position(int64_t diagonal) const {
    return diagonal < frames ? 0 : diagonal - frames + 1;
  }
  STERNWAY_HOST_DEVICE int64_t last_position(int64_t diagonal) const {
    return diagonal < positions ? diagonal : positions - 1;
  }

  STERNWAY_HOST_DEVICE C* record(int64_t t, int64_t u) const {
    return this->records + (t * positions + u) * topology->fields;
  }
  STERNWAY_HOST_DEVICE double* shares_into(int64_t t, int64_t u) const {
    return shares + (t < frames ? t * positions + u : frames * positions) * topology->arc_count;
  }

  /// Whether `arc` leads from node (t, u) to a node or to the end.
  STERNWAY_HOST_DEVICE bool leaves(int64_t t, int64_t u, const Arc& arc) const {
    if (t + arc.frames == frames) return arc.positions == 0 && u == positions - 1;
    return t + arc.frames < frames && u + arc.positions < positions;
  }
  /// Whether `arc` leads from a node to (t, u), which may be the end.
  STERNWAY_HOST_DEVICE bool enters(int64_t t, int64_t u, const Arc& arc) const {
    return t >= arc.frames && u >= arc.positions && (t < frames || arc.positions == 0);
  }

  /// Where a ring of [ring_diagonals, positions, arcs] holds what arc `k` carries into (t, u).
  STERNWAY_HOST_DEVICE int64_t ring_index(int64_t t, int64_t u, int k) const {
    return (((t + u) & (topology->ring_diagonals - 1)) * positions + u) * topology->arc_count + k;
  }

  /// What an arc that leaves frame `t` gains in log-weight, besides its probabilities.
  STERNWAY_HOST_DEVICE double bonus(int64_t t, bool is_label) const {
    const double earliness = static_cast<double>(frames - 1) / 2 - static_cast<double>(t);
    return (is_label ? topology->delay_penalty * earliness : 0) - topology->sigma;
  }

  /// The backward sweep at node (t, u), once all later diagonals are done. Sums the outgoing arcs' posteriors
  /// into the record, and multiplies the incoming arcs' shares by the node's posterior.
  STERNWAY_HOST_DEVICE void flow_back(int64_t t, int64_t u) const {
    C* const own = record(t, u);
    for (int d = 0; d < topology->durations; ++d) own[kDurationPosteriors + d] = 0;
    double blank = 0;
    double label = 0;
    for (int k = 0; k < topology->arc_count; ++k) {
      const Arc& arc = topology->arcs[k];
      if (!leaves(t, u, arc)) continue;
      const double posterior = shares_into(t + arc.frames, u + arc.positions)[k];
      blank += arc.positions == 0 ? posterior : 0;
      label += arc.positions == 0 ? 0 : posterior;
      if (topology->durations > 0) own[kDurationPosteriors + arc.duration] += static_cast<C>(posterior);
    }
    own[kBlankPosterior] = static_cast<C>(blank);
    own[kLabelPosterior] = static_cast<C>(label);
    for (int k = 0; k < topology->arc_count; ++k) shares_into(t, u)[k] *= blank + label;
  }
};

/// The forward sweep in `ExactWeight`s, for a lattice whose every path needs a logit like -1e9 or -1e30.
template <class C>
class ExactForward {
 public:
  using Weight = ExactWeight<C>;

  /// The weights that it needs for each position: its part of the ring, and two to work in.
  STERNWAY_HOST_DEVICE static int64_t weights_per_position(const Topology& topology) {
    return topology.ring_diagonals * topology.arc_count + 2;
  }

  STERNWAY_HOST_DEVICE ExactForward(const NodeSweep<C>& sweep, Weight* memory)
      : sweep_(sweep), work_(memory), ring_(memory + 2 * sweep.positions) {}

  /// Finds alpha at (t, u), once all earlier diagonals are done, and puts what its arcs carry in the ring.
  STERNWAY_HOST_DEVICE void visit(int64_t t, int64_t u) const {
    const Topology& topology = *sweep_.topology;
    const C* const record = sweep_.record(t, u);
    const bool has_durations = topology.durations > 0;
    Weight& alpha = gather_alpha(t, u);
    // Multiplies by exp(-max) here and by exp(logit) below, since logit - max would round.
    multiply(u, alpha, -record[kTokenMax]);
    if (has_durations) multiply(u, alpha, -record[kDurationMax]);
    const double log_sums = log(double{record[kTokenSum]} * (has_durations ? record[kDurationSum] : 1));
    for (int k = 0; k < topology.arc_count; ++k) {
      const Arc& arc = topology.arcs[k];
      if (!sweep_.leaves(t, u, arc)) continue;
      Weight& carried = ring_[sweep_.ring_index(t + arc.frames, u + arc.positions, k)];
      carried.set_to_exp(sweep_.bonus(t, arc.positions > 0) - log_sums);
      carried.set_to_product(carried.as_sum(), alpha);
      multiply(u, carried, record[arc.positions > 0 ? kLabelLogit : kBlankLogit]);
      if (has_durations) multiply(u, carried, record[kDurationLogits + arc.duration]);
    }
  }

  /// Finds alpha at the end, and returns the loss.
  STERNWAY_HOST_DEVICE double finish() const {
    return -gather_alpha(sweep_.frames, sweep_.positions - 1).logarithm();
  }

 private:
  STERNWAY_HOST_DEVICE void multiply(int64_t u, Weight& weight, double log_factor) const {
    Weight& factor = work_[2 * u + 1];
    factor.set_to_exp(log_factor);
    weight.set_to_product(weight.as_sum(), factor);
  }

  /// Adds up what the arcs carry into (t, u), and notes their shares.
  STERNWAY_HOST_DEVICE Weight& gather_alpha(int64_t t, int64_t u) const {
    const Topology& topology = *sweep_.topology;
    double* const shares = sweep_.shares != nullptr ? sweep_.shares_into(t, u) : nullptr;
    Weight& alpha = work_[2 * u];
    alpha.set_to_exp(0);
    typename Weight::Sum sum{t + u == 0 ? 1.0 : 0.0, alpha.power, 0};
    for (int k = 0; k < topology.arc_count; ++k) {
      sum.share = 0;
      if (sweep_.enters(t, u, topology.arcs[k]))
        sum = Weight::add(sum, ring_[sweep_.ring_index(t, u, k)].as_sum());
      if (shares != nullptr) shares[k] = sum.share;
    }
    alpha.set_to_product(sum, alpha);
    // Converts shares[k] from a share of arcs 0 to k into a share of all; `left` is that of arcs 0 to k.
    double left = 1;
    for (int k = topology.arc_count - 1; shares != nullptr && k >= 0; --k) left -= shares[k] *= left;
    return alpha;
  }

  NodeSweep<C> sweep_;
  Weight* work_;
  Weight* ring_;
};

}  // namespace sternway
