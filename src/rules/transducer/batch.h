#pragma once

// A call of a transducer loss as every back end sees it: where its rows of logits lie, its arcs, and how a
// sequence's loss follows from the forward sweep.
#include <bit>
#include <cmath>

#include "rules/sequences.h"
#include "rules/transducer/lattice.h"

namespace sternway {

/// The rows that one sequence occupies, padding included. Offsets and strides are in elements.
struct NodeGrid {
  int64_t frames;
  int64_t positions;
  int64_t start;
  int64_t frame_stride;
  int64_t row_stride;

  STERNWAY_HOST_DEVICE int64_t offset(int64_t frame, int64_t position) const {
    return start + frame * frame_stride + position * row_stride;
  }

  /// The sequence's frames without padding; all of them if no lengths were given.
  STERNWAY_HOST_DEVICE int64_t length(int64_t sequence, const Integers& lengths) const {
    return lengths.data != nullptr ? lengths[sequence] : frames;
  }
};

/// Where the rows of logits, or of their gradient, lie: padded as [B, T, U+1, V], or packed as [rows, V],
/// with each sequence's T * (U+1) rows after those of the one before.
struct NodeLayout {
  int64_t batch = 0;
  /// The padded lengths. When packed, both are the most rows that a sequence has, which bounds them.
  int64_t frames = 0;
  int64_t positions = 0;
  /// The logits in a row: tokens, then durations.
  int64_t width = 0;
  int64_t sequence_stride = 0;
  int64_t frame_stride = 0;
  int64_t row_stride = 0;
  /// The first row of each sequence, and last the number of rows. Null unless packed.
  const int64_t* splits = nullptr;

  /// Rows are numbered through the whole batch, padding included. `sequence` may be `batch`.
  STERNWAY_HOST_DEVICE int64_t first_row(int64_t sequence) const {
    return splits != nullptr ? splits[sequence] : sequence * frames * positions;
  }

  STERNWAY_HOST_DEVICE int64_t rows_of(int64_t sequence) const {
    return first_row(sequence + 1) - first_row(sequence);
  }

  STERNWAY_HOST_DEVICE int64_t sequence_of(int64_t row) const {
    if (splits == nullptr) return row / (frames * positions);
    int64_t low = 0;
    for (int64_t high = batch; high - low > 1;) {
      const int64_t middle = (low + high) / 2;
      (splits[middle] <= row ? low : high) = middle;
    }
    return low;
  }

  STERNWAY_HOST_DEVICE NodeGrid grid_of(int64_t sequence, int64_t labels) const {
    if (splits == nullptr) return {frames, positions, sequence * sequence_stride, frame_stride, row_stride};
    return {rows_of(sequence) / (labels + 1), labels + 1, splits[sequence] * row_stride,
            (labels + 1) * row_stride, row_stride};
  }

  /// Whether the rows of a sequence make a lattice of these lengths; `labels` is not negative.
  STERNWAY_HOST_DEVICE bool holds(int64_t sequence, int64_t length, int64_t labels) const {
    if (splits == nullptr) return is_valid_length(length, frames) && labels < positions;
    return rows_of(sequence) % (labels + 1) == 0 && rows_of(sequence) / (labels + 1) == length;
  }
};

inline NodeLayout node_layout_of(const View& logits) {
  if (const auto splits = logits.sequence_splits; !splits.empty()) {
    const int64_t longest = longest_sequence(splits);
    return {.batch = std::ssize(splits) - 1,
            .frames = longest,
            .positions = longest,
            .width = logits.shape[1],
            .row_stride = logits.strides[0],
            .splits = splits.data()};
  }
  return {.batch = logits.shape[0],
          .frames = logits.shape[1],
          .positions = logits.shape[2],
          .width = logits.shape[3],
          .sequence_stride = logits.strides[0],
          .frame_stride = logits.strides[1],
          .row_stride = logits.strides[2]};
}

/// Lists the arcs of RNN-T, or of TDT if there are durations, for sequences of at most `frames`.
inline Topology topology_of(const TransducerOptions& options, int64_t frames) {
  const auto durations = static_cast<int>(options.durations.size());
  Topology topology{
      .arcs = {{.frames = 1, .positions = 0, .duration = 0}, {.frames = 0, .positions = 1, .duration = 0}},
      .arc_count = durations == 0 ? 2 : 0,
      .durations = durations,
      .fields = durations == 0 ? kRnntFields : kDurationLogits + durations,
      .ring_diagonals = 2,
      .sigma = options.sigma,
      .delay_penalty = options.delay_penalty};
  for (const int positions : {0, 1}) {
    for (int duration = 0; duration < durations; ++duration) {
      // Caps the length, and so the ring's size: an arc longer than every sequence lands nowhere anyway.
      const int64_t length = std::min(options.durations[static_cast<std::size_t>(duration)], frames + 1);
      if (length + positions == 0) continue;
      topology.arcs[topology.arc_count++] = {length, positions, duration};
      while (topology.ring_diagonals <= length + positions) topology.ring_diagonals *= 2;
    }
  }
  return topology;
}

/// The options that the steps around the lattice need, as plain data.
struct LossSettings {
  int64_t classes;
  int64_t blank;
  Reduction reduction;
  bool from_logits;
  bool zero_infinity;
  /// True if no path weighs more than its probability, so that only rounding could make a loss negative.
  bool is_nonnegative;
  /// A sequence's weight in the reduced loss.
  double weight;
  /// FastEmit's factor on the posteriors of labels.
  double label_emphasis;
  /// +inf for no clamping.
  double clamp;

  /// A sequence's loss, with -0 and a negative rounding error made 0, and +inf if it would overflow a `C`.
  template <class C>
  STERNWAY_HOST_DEVICE double settled(double loss) const {
    if (loss == 0 || (loss < 0 && is_nonnegative)) return 0;
    return static_cast<C>(loss) == INFINITY ? INFINITY : loss;
  }

  STERNWAY_HOST_DEVICE double reported(double loss) const {
    return zero_infinity && loss == INFINITY ? 0 : loss;
  }
};

inline LossSettings loss_settings_of(const TransducerOptions& options, const NodeLayout& nodes) {
  const int64_t classes = nodes.width - std::ssize(options.durations);
  return {.classes = classes,
          .blank = blank_index(options, classes),
          .reduction = options.reduction,
          .from_logits = options.from_logits,
          .zero_infinity = options.zero_infinity,
          .is_nonnegative = options.from_logits && options.delay_penalty == 0 && options.sigma >= 0,
          .weight = options.reduction == Reduction::mean
                        ? 1 / static_cast<double>(std::max<int64_t>(nodes.batch, 1))
                        : 1,
          .label_emphasis = 1 + options.fastemit_lambda,
          .clamp = options.clamp.value_or(INFINITY)};
}

/// Without frames there is no lattice. As in CTC, only an empty target fits them.
STERNWAY_HOST_DEVICE inline double loss_without_frames(int64_t labels) { return labels == 0 ? 0 : INFINITY; }

struct FastLoss {
  double loss;
  /// Finite logits such as -1e30 may have met the limits of the fast weights, so `loss` cannot be trusted.
  bool needs_exact_route;
};

/// Turns the fast forward sweep's total weight into a loss, if the floors of rules/weights.h and the clamp to
/// kFactorLimit cannot have changed it. `diagonals` is T + U, which bounds the arcs on a path.
STERNWAY_HOST_DEVICE inline FastLoss fast_loss_of(const ForwardSummary& summary, int64_t diagonals) {
  if (!summary.is_sound) return {NAN, false};
  // In bits, `rise` bounds what all paths can gain together, and `fall` what one path of finite logits can
  // lose. An arc has two factors e^x and two softmax sums of under 2^31, and a node has at most 2^7 arcs.
  const auto arcs = static_cast<double>(diagonals);
  const double rise = arcs * (2 * summary.highest * kLog2E + 7);
  const double fall = arcs * (-2 * summary.lowest * kLog2E + 62);
  const auto clears = [=](double exponent) {
    return rise < -kEmissionFloor &&
           clears_floors(static_cast<int64_t>(fmax(exponent - rise, double{kStateFloor})), diagonals);
  };
  const auto exponent = static_cast<double>(summary.exponent);
  if (clears(exponent)) return {-(log(summary.mantissa) + exponent * kLn2), false};
  // The total is at the floors. If even the lightest path of finite logits would clear them, no such path
  // exists and the loss is +inf. Otherwise the exact route must decide.
  return {INFINITY, !clears(-fall)};
}

}  // namespace sternway
