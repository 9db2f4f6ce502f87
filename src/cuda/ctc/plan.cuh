#pragma once

// What the CTC kernels share. In order, on one stream:
//   index_targets      checks each sequence, and gives each distinct class of its target a slot
//   read_frames        reads the scores once: writes their softmax as the gradient, and each slot's emission
//   run_recursions     the forward and the backward recursion, side by side
//   settle_losses      the losses, by the exact route where the fast one met its floors
//   subtract_posteriors  corrects the gradient at each slot's class
#include "cuda/device/packet.cuh"
#include "cuda/device/weight.cuh"
#include "rules/ctc/recursion.h"
#include "rules/exact_weight.h"
#include "rules/sequences.h"

namespace sternway::cuda {

/// The recursions keep their blank states on every so many frames, where the total weight is then measured
/// afresh. Dividing by the total at the last frame would let rounding drift to 1e-5 over 20,000 frames.
inline constexpr int kFramesPerAnchor = 16;

/// The recursions take frames in whole chunks. Every sequence is followed by at least one frame that is
/// certainly blank, which changes no weight and moves all of it to the last state.
inline constexpr int kFramesPerChunk = 8;

STERNWAY_HOST_DEVICE inline int64_t chunked(int64_t frames) {
  return (frames / kFramesPerChunk + 1) * kFramesPerChunk;
}

struct Sequence {
  enum Route { kInvalid, kInfeasible, kFast, kExact };

  Route route;
  int labels;
  int slots;
  int64_t frames;
  /// Where its positions start among all sequences', which is even, and likewise its slots.
  int64_t first_position;
  int64_t first_slot;
  /// What its gradient is multiplied by.
  double scale;
  /// Before `zero_infinity`.
  double loss;

  /// One more than the labels, and even, since a thread stores two at once.
  __device__ int positions() const { return (labels + 2) & ~1; }
};

/// A frame's log-probabilities are score - max - log_sum.
struct FrameNorm {
  double max;
  /// NaN if the frame has NaN or +inf.
  double log_sum;
};

/// One position on the exact route's way back, as `flow_back` leaves it.
struct ExactFlow {
  StatePosteriors own;
  double to_left;
};

template <class C>
struct CtcPlan {
  CtcOptions options;
  int blank;
  FrameLayout scores;
  FrameLayout grads;
  Integers input_lengths;
  TargetLayout targets;
  /// No feasible sequence has more labels.
  int64_t most_labels;
  /// Room for the positions of all sequences.
  int64_t positions;
  /// Each sequence has a slot for every class, which for a small alphabet is less than one for every
  /// position.
  bool slots_by_class;
  const C* loss_grad;
  int64_t loss_grad_stride;
  C* loss;
  int64_t loss_stride;

  Sequence* sequences;
  /// [batch, classes], set only for the classes of the target.
  int* slot_of_class;
  /// By position; the last position of a sequence has no label and names slot 0, the blank.
  int* slot_of_label;
  int* class_of_slot;
  /// [batch, frames]
  FrameNorm* norms;
  Weight<C>* emissions;
  /// [batch]: the weight of all paths.
  Weight<C>* totals;
  /// For each direction, in its own order of positions, the states before their emission: labels on every
  /// frame, blanks on anchors. Null without a gradient.
  Weight<C>* label_states[2];
  Weight<C>* blank_states[2];
  /// [batch, 2 directions, 2 turns, 2 * chunked frames]: the last states of a strip of positions at each
  /// chunk, for the next strip. Null if no target needs a second strip.
  Weight<C>* strip_edges;
  /// [positions, 2 turns, 2 states]
  ExactWeight<C>* exact_states;
  /// [positions, 2 turns]; null without a gradient.
  ExactFlow* exact_flows;

  STERNWAY_HOST_DEVICE int64_t anchors() const { return scores.frames / kFramesPerAnchor + 1; }
  /// Each is [chunked frames or anchors, slots or positions].
  __device__ Weight<C>* emissions_of(const Sequence& sequence) const {
    return emissions + sequence.first_slot * chunked(scores.frames);
  }
  __device__ Weight<C>* label_states_of(const Sequence& sequence, int direction) const {
    return label_states[direction] + sequence.first_position * chunked(scores.frames);
  }
  __device__ Weight<C>* blank_states_of(const Sequence& sequence, int direction) const {
    return blank_states[direction] + sequence.first_position * anchors();
  }
};

/// Positions that one block of `run_recursions` covers at a time.
template <class C>
inline constexpr int kLongestStrip = sizeof(C) == 4 ? 896 : 448;

template <class C>
void index_targets(const Context& context, const CtcPlan<C>& plan);
template <class T>
void read_frames(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores, T* grad);
template <class C>
void run_recursions(const Context& context, const CtcPlan<C>& plan, int64_t strip);
template <class T>
void settle_losses(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores);
/// Writes a reduced loss from those of `sequences`.
template <class C>
void reduce_losses(const Context& context, const CtcPlan<C>& plan);
template <class T>
void subtract_posteriors(const Context& context, const CtcPlan<Compute<T>>& plan, T* grad);
/// In place of the last step, for a plan without a gradient. It replaces the losses by the slopes.
template <class C>
void multiply_by_hessian(const Context& context, Scratch& scratch, CtcPlan<C> plan, const View& scores,
                         const View& vector, const View& product);

}  // namespace sternway::cuda
