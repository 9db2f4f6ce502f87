#pragma once

// What the transducer kernels share. They take the steps of rules/transducer/lattice.h, in order on one
// stream:
//   check_sequences   finds each sequence's lengths and labels, and checks them
//   measure_rows      reads the logits into records, a warp or less to a row
//   solve_lattices    both sweeps and the losses, a block to a sequence and a thread to a position
//   write_rows        the gradient
#include "cuda/device/weight.cuh"
#include "rules/transducer/batch.h"
#include "rules/transducer/nodes.h"

namespace sternway::cuda {

struct TransducerSequence {
  /// False if a length or a label is out of range. Then the other fields describe all its rows as nodes.
  bool is_valid;
  int64_t frames;
  int64_t labels;
  /// The labels of earlier sequences, if those are concatenated.
  int64_t labels_before;
  /// What its gradient is multiplied by.
  double scale;
  /// Before `zero_infinity`.
  double loss;
};

template <class C>
struct TransducerPlan {
  LossSettings settings;
  Topology topology;
  NodeLayout logits;
  NodeLayout grads;
  /// All of them, padding included.
  int64_t rows;
  Integers input_lengths;
  TargetLayout targets;
  /// No valid sequence has more.
  int64_t most_positions;
  const C* loss_grad;
  int64_t loss_grad_stride;
  C* loss;
  int64_t loss_stride;

  TransducerSequence* sequences;
  /// A sequence's part of these two starts at its first row. Each has one more set of shares, for its end.
  C* records;
  /// Null without a gradient.
  double* shares;
  /// A sequence's part of these two starts at `first_position`. The fast ring is null if it fits in shared
  /// memory.
  Weight<double>* fast_ring;
  ExactWeight<C>* exact_weights;

  __device__ int64_t first_position(int64_t index) const {
    return targets.padded ? index * most_positions : sequences[index].labels_before + index;
  }

  __device__ NodeSweep<C> sweep_of(int64_t index) const {
    const TransducerSequence& sequence = sequences[index];
    const int64_t first_row = logits.first_row(index);
    return {{&topology, sequence.frames, sequence.labels + 1, records + first_row * topology.fields},
            shares != nullptr ? shares + (first_row + index) * topology.arc_count : nullptr};
  }

  STERNWAY_HOST_DEVICE int64_t ring_per_position() const {
    return topology.ring_diagonals * topology.arc_count;
  }
};

/// The shared memory that `solve_lattices` needs besides a ring.
inline constexpr int64_t kSweepReduceBytes = 3 * kWarp * 8;

template <class C>
void check_sequences(const Context& context, const TransducerPlan<C>& plan);
template <class T>
void measure_rows(const Context& context, const TransducerPlan<Compute<T>>& plan, const T* logits);
template <class C>
void solve_lattices(const Context& context, const TransducerPlan<C>& plan);
template <class T>
void write_rows(const Context& context, const TransducerPlan<Compute<T>>& plan, const T* logits, T* grad);

}  // namespace sternway::cuda
