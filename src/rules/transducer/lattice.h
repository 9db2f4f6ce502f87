#pragma once

// The lattice of a transducer, as plain data that every back end shares.
//
// A sequence of T frames and U labels has a node (t, u) for each frame t and each position u from 0 to U, and
// a row of logits for each node. Paths lead from (0, 0) to the end, (T, U), which only a blank may reach. A
// token is a label or the blank. In TDT (token-and-duration transducer) a row also has a logit per duration.
//
//     u = 2    o---o---o---END       RNN-T: a blank arc (---) moves on by one frame, and a label arc (|) by
//              |   |   |             one position.
//     u = 1    o---o---o             TDT: each duration d has a label arc that also moves on by d frames,
//              |   |   |             and, if d > 0, a blank arc of d frames.
//     u = 0    o---o---o
//          t = 0   1   2
//
// Every arc leads to a later diagonal, t + u, so the nodes of one diagonal can be done together. A loss takes
// three steps:
//   1. Each row of logits is reduced to a record of the few numbers that its arcs need.
//   2. The forward sweep finds alpha, the weight of all paths into a node, and each incoming arc's share of
//      it. The backward sweep starts with a posterior of 1 at the end, and hands each node's posterior back
//      along its incoming arcs by those shares. So it needs no beta, and only plain numbers from 0 to 1.
//   3. Each row's gradient is written from its logits and its record.
//
// Step 2 takes the fast route, in the weights of rules/weights.h. A sequence beyond their range is redone by
// the exact route of nodes.h.
#include <cstdint>

#include "base/logarithms.h"
#include "rules/weights.h"

namespace sternway {

inline constexpr int kMostDurations = 64;
inline constexpr int kMostArcs = 2 * kMostDurations;

/// One kind of arc, which leaves every node.
struct Arc {
  /// How far it moves: any number of frames, and one position for a label or none for a blank.
  std::int64_t frames;
  int positions;
  /// Which duration logit it takes; unused in RNN-T.
  int duration;
};

/// What a node's record holds. A token's probability is exp(logit - max) / sum, and a duration's likewise.
/// The backward sweep replaces the logits by the posteriors of the arcs that take them.
enum RecordField : std::uint8_t {
  kTokenMax,
  kTokenSum,
  kBlankLogit,
  /// -inf at the last position.
  kLabelLogit,
  // TDT only:
  kDurationMax,
  kDurationSum,
  kDurationLogits,

  kBlankPosterior = kBlankLogit,
  kLabelPosterior = kLabelLogit,
  kDurationPosteriors = kDurationLogits,
};

inline constexpr int kRnntFields = kDurationMax;

/// What the lattices of one call have in common.
struct Topology {
  /// The blanks come first.
  Arc arcs[kMostArcs];
  int arc_count;
  int durations;
  /// The length of a record.
  int fields;
  /// A power of two, and more than the diagonals that any arc moves on by. A sweep keeps what its arcs carry
  /// for only that many diagonals, in a ring.
  std::int64_t ring_diagonals;
  /// Subtracted from every arc's log-weight; 0 in RNN-T.
  double sigma;
  /// A label arc that leaves frame t gains this times ((T - 1) / 2 - t) in log-weight.
  double delay_penalty;
};

/// One sequence, of at least one frame.
template <class C>
struct TransducerLattice {
  const Topology* topology;
  std::int64_t frames;
  /// One more than its labels.
  std::int64_t positions;
  /// [frames, positions, fields]
  C* records;
};

/// An arc's weight has a factor e^x for its token and one for any duration. The fast sweep caps |x| at this.
inline constexpr double kFactorLimit = -kEmissionFloor * kLn2;

/// What the fast forward sweep found, in the weights of rules/weights.h.
struct ForwardSummary {
  /// The weight of all paths is mantissa * 2^exponent.
  double mantissa;
  std::int64_t exponent;
  /// Bounds on the finite exponents x of the factors e^x in the arcs' weights: lowest <= 0 <= highest.
  double lowest;
  double highest;
  /// False if some softmax is undefined, or some logit that an arc takes is NaN or +inf.
  bool is_sound;
};

}  // namespace sternway
