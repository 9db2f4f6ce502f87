#pragma once

// What the CTC kernels share. In order, on one stream:
//   index_targets      checks each sequence, and gives each distinct class of its target a slot
//   read_frames        reads the scores once: writes their softmax as the gradient, and each slot's emission
//   run_recursions     the forward and the backward recursion, side by side
//   settle_losses      the losses, by the exact route where the fast one met its floors
//   subtract_posteriors  corrects the gradient at each slot's class
//
// A lattice that is too large to keep is cut into segments of frames. The scratch then holds the emissions
// and states of one segment, and checkpoints: the forward states at the start of each. `read_frames` leaves
// the emissions to `gather_emissions`, and the steps after it become:
//   - for each segment, from the first: gather_emissions, and run_recursions forward to leave a checkpoint;
//   - settle_losses;
//   - for each segment, from the last: gather_emissions, run_recursions, redo_exact_segment and
//     subtract_posteriors.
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

/// The exact route keeps a checkpoint only at every so many segments, since in float64 one of its states
/// takes 328 bytes.
inline constexpr int kSegmentsPerExactCheckpoint = 2;

/// The frames [first, end) of one sequence.
struct FrameRange {
  int64_t first;
  int64_t end;
};

/// How the chunked frames are cut, alike for all sequences. Ordinarily there is one segment.
struct Segments {
  int64_t count;
  /// Of each. If there are several, it is a multiple of `kFramesPerAnchor`, so each starts with an anchor.
  int64_t frames;

  /// The part of a segment before frame `limit`. Where there is none, `end <= first`.
  STERNWAY_HOST_DEVICE FrameRange range(int64_t segment, int64_t limit) const {
    return {segment * frames, smaller((segment + 1) * frames, limit)};
  }
  STERNWAY_HOST_DEVICE int64_t anchors() const { return (frames + kFramesPerAnchor - 1) / kFramesPerAnchor; }
  /// The forward recursion's at the start of each segment, and two that the backward one uses in turn.
  STERNWAY_HOST_DEVICE int64_t checkpoints() const { return count > 1 ? count + 2 : 0; }
  int64_t exact_checkpoints() const { return count > 1 ? ceil_div(count, kSegmentsPerExactCheckpoint) : 0; }
};

/// Cuts a lattice that keeps `frame_bytes` for each frame, and `checkpoint_bytes` for each segment if there
/// are several.
Segments plan_segments(int64_t frames, int64_t frame_bytes, int64_t checkpoint_bytes);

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
  /// The same, but only an estimate for concatenated labels whose lengths are on the device.
  int64_t likely_labels;
  Segments segments;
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
  /// [batch, 2 directions, 2 turns, 2 * a segment's frames]: the last states of a strip of positions at each
  /// chunk, for the next strip. Null if no target needs a second strip.
  Weight<C>* strip_edges;
  /// By sequence, [checkpoints, its positions, 2 states]. Null with one segment.
  Weight<C>* checkpoints;
  /// [positions, 2 turns, 2 states]
  ExactWeight<C>* exact_states;
  /// [positions, 2 turns]; null without a gradient.
  ExactFlow* exact_flows;
  /// [exact checkpoints, positions, 2 states]; null without a gradient or with one segment.
  ExactWeight<C>* exact_checkpoints;

  /// Each is [a segment's frames or anchors, slots or positions].
  __device__ Weight<C>* emissions_of(const Sequence& sequence) const {
    return emissions + sequence.first_slot * segments.frames;
  }
  __device__ Weight<C>* label_states_of(const Sequence& sequence, int direction) const {
    return label_states[direction] + sequence.first_position * segments.frames;
  }
  __device__ Weight<C>* blank_states_of(const Sequence& sequence, int direction) const {
    return blank_states[direction] + sequence.first_position * segments.anchors();
  }
};

/// The emission of a slot on a frame after the sequence's last, which is certainly blank.
template <class C>
__device__ Weight<C> emission_after_end(int64_t slot) {
  return {1, slot == 0 ? 0 : kEmissionFloor};
}

/// Registers set this limit. In float a whole lattice uses all that 16 warps can have, and checkpoints take a
/// few more.
template <class C, bool InSegments = false>
inline constexpr int kLongestStrip = sizeof(C) == 8 ? 448
                                     : InSegments   ? 672
                                                    : 896;

/// Positions that one block of `run_recursions` covers at a time.
template <class C>
int64_t strip_positions(const CtcPlan<C>& plan) {
  return smaller<int64_t>(plan.likely_labels + 1,
                          plan.segments.count > 1 ? kLongestStrip<C, true> : kLongestStrip<C>);
}

template <class C>
void index_targets(const Context& context, const CtcPlan<C>& plan);
template <class T>
void read_frames(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores, T* grad);
template <class T>
void gather_emissions(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores,
                      int64_t segment);
/// With `for_gradient` both directions run and keep their states; otherwise the forward one, which keeps
/// none.
template <class C>
void run_recursions(const Context& context, const CtcPlan<C>& plan, int64_t segment, bool for_gradient);
template <class T>
void settle_losses(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores);
/// Finds one segment's posteriors for the sequences on the exact route. Later segments must have been done.
template <class T>
void redo_exact_segment(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores,
                        int64_t segment);
/// Writes a reduced loss from those of `sequences`.
template <class C>
void reduce_losses(const Context& context, const CtcPlan<C>& plan);
template <class T>
void subtract_posteriors(const Context& context, const CtcPlan<Compute<T>>& plan, T* grad, int64_t segment);
/// In place of the last step, for a plan without a gradient. It replaces the losses by the slopes.
template <class C>
void multiply_by_hessian(const Context& context, Scratch& scratch, CtcPlan<C> plan, const View& scores,
                         const View& vector, const View& product);

}  // namespace sternway::cuda
