#pragma once

#include "cuda/ctc/plan.cuh"
#include "cuda/device/reduce.cuh"

namespace sternway::cuda {

inline constexpr int kExactThreads = 256;

/// The recursion of one sequence in `ExactWeight`s, by one block, with the states in global memory. Frames
/// use two sets of states in turn, so each needs one barrier.
template <class T>
class ExactRoute {
 public:
  using C = Compute<T>;
  using Exact = ExactWeight<C>;

  __device__ ExactRoute(const CtcPlan<C>& plan, const Sequence& sequence, const T* scores)
      : plan_(plan), sequence_(sequence), scores_(scores + plan.scores.start(block_index())) {}

  /// Whether finite scores could have taken the total down to the floors. If not, only -inf can have, and the
  /// target has no path. Uses slot 1 of the shared memory.
  __device__ bool is_needed() const {
    double lightest_path = 0;
    for (int64_t frame = thread_index(); frame < sequence_.frames; frame += kExactThreads) {
      double lowest = max_at(frame);
      for (int slot = 0; slot < sequence_.slots; ++slot) {
        const double value = score(frame, plan_.class_of_slot[sequence_.first_slot + slot]);
        if (value != -INFINITY) lowest = fmin(lowest, value);
      }
      lightest_path += (lowest - max_at(frame)) * kLog2E;
    }
    lightest_path = fmax(reduce_group(lightest_path, kExactThreads, 1, 0.0, Sum()), double{kStateFloor});
    return !clears_floors(static_cast<int64_t>(lightest_path) - 64, sequence_.frames);
  }

  /// Returns to thread 0 the logarithm of the weight of all paths: from logits, relative to each frame's
  /// largest score. With a gradient, it leaves each label state's posterior where the forward state would be,
  /// unless there are several segments, which leaves that to `redo_posteriors`.
  __device__ double run() const {
    const int labels = sequence_.labels;
    start_states();
    for (int64_t segment = 0; segment < own_segments(); ++segment) {
      if (has_checkpoint(segment)) save_states(segment);
      walk_forward(segment);
    }
    const auto end = into_blank(sequence_.frames, labels);
    if (end.mantissa == 0) return -INFINITY;
    if (plan_.exact_flows != nullptr) {
      start_flows(end.share);
      if (plan_.segments.count == 1) walk_back(0);
    }
    if (thread_index() != 0) return 0;
    Exact& total = state(sequence_.frames + 1, 0, kBlank);
    Exact& factor = state(sequence_.frames + 1, 0, kLabel);
    total.set_to_exp(0);
    total.set_to_product(end, total);
    for (int64_t frame = 0; plan_.options.from_logits && frame < sequence_.frames; ++frame) {
      factor.set_to_exp(-max_at(frame));
      total.set_to_product(total.as_sum(), factor);
    }
    return total.logarithm();
  }

  /// Recomputes a segment's shares from a checkpoint, and takes the posteriors back through it.
  __device__ void redo_posteriors(int64_t segment) const {
    if (segment >= own_segments()) return;
    restore_states(checkpoint_before(segment));
    for (int64_t next = checkpoint_before(segment); next <= segment; ++next) walk_forward(next);
    walk_back(segment);
  }

 protected:
  enum State { kBlank, kLabel };

  /// The segments that hold some of this sequence's frames.
  __device__ int64_t own_segments() const { return ceil_div(sequence_.frames, plan_.segments.frames); }
  __device__ FrameRange frames_of(int64_t segment) const {
    return plan_.segments.range(segment, sequence_.frames);
  }

  /// The last segment up to this one at whose start the states are saved.
  __device__ static int64_t checkpoint_before(int64_t segment) {
    return segment - segment % kSegmentsPerExactCheckpoint;
  }
  __device__ bool has_checkpoint(int64_t segment) const {
    return plan_.exact_checkpoints != nullptr && checkpoint_before(segment) == segment;
  }
  /// Where a position lies in an array of [exact checkpoints, positions].
  __device__ int64_t checkpoint_index(int64_t segment, int u) const {
    return segment / kSegmentsPerExactCheckpoint * plan_.positions + sequence_.first_position + u;
  }

  __device__ double max_at(int64_t frame) const {
    return plan_.norms[block_index() * plan_.scores.frames + frame].max;
  }
  __device__ double score(int64_t frame, int label) const {
    return widen(scores_[frame * plan_.scores.frame_stride + label]);
  }
  __device__ int class_at(int u) const {
    return plan_.class_of_slot[sequence_.first_slot + plan_.slot_of_label[sequence_.first_position + u]];
  }
  __device__ bool skips(int u) const {
    return u > 0 && u < sequence_.labels && class_at(u) != class_at(u - 1);
  }

  /// Before `frame` is taken in.
  __device__ Exact& state(int64_t frame, int u, State which) const {
    return plan_.exact_states[(sequence_.first_position + u) * 4 + frame % 2 * 2 + which];
  }
  /// A cell's `ArrivalShares` take the room of the fast route's two label states. A row is a frame, counted
  /// from the start of its segment.
  __device__ double& share(int64_t row, int u, State into) const {
    return *reinterpret_cast<double*>(plan_.label_states_of(sequence_, into == kLabel ? 0 : 1) +
                                      row * sequence_.positions() + u);
  }

  __device__ ArrivalShares shares_at(int64_t row, int u) const {
    return {share(row, u, kBlank), u < sequence_.labels ? share(row, u, kLabel) : 0};
  }

  __device__ ExactFlow& flow(int64_t frame, int u) const {
    return plan_.exact_flows[(sequence_.first_position + u) * 2 + frame % 2];
  }

  __device__ typename Exact::Sum into_blank(int64_t frame, int u) const {
    const auto stayed = state(frame, u, kBlank).as_sum();
    return u > 0 ? Exact::add(stayed, state(frame, u - 1, kLabel).as_sum()) : stayed;
  }

  __device__ void start_states() const {
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
      state(0, u, kBlank).set_to_exp(u == 0 ? 0 : -INFINITY);
      state(0, u, kLabel).set_to_exp(-INFINITY);
    }
    __syncthreads();
  }

  /// Digit by digit, since a whole weight may not fit in a thread's registers.
  __device__ static void copy(const Exact& from, Exact& to) {
    to.mantissa = from.mantissa;
    STERNWAY_ROLLED_ON_DEVICE
    for (int i = 0; i < Exact::kDigits; ++i) to.power[i] = from.power[i];
  }

  /// It needs no barrier, since a position's states are written only by the thread that reads them here.
  __device__ void save_states(int64_t segment) const {
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
      Exact* const saved = plan_.exact_checkpoints + 2 * checkpoint_index(segment, u);
      copy(state(frames_of(segment).first, u, kBlank), saved[kBlank]);
      copy(state(frames_of(segment).first, u, kLabel), saved[kLabel]);
    }
  }

  __device__ void restore_states(int64_t segment) const {
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
      const Exact* const saved = plan_.exact_checkpoints + 2 * checkpoint_index(segment, u);
      copy(saved[kBlank], state(frames_of(segment).first, u, kBlank));
      copy(saved[kLabel], state(frames_of(segment).first, u, kLabel));
    }
    __syncthreads();
  }

  __device__ void walk_forward(int64_t segment) const {
    const auto [first, end] = frames_of(segment);
    for (int64_t frame = first; frame < end; ++frame) {
      const int64_t row = frame - first;
      for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
        const auto emit = [&](State which, const typename Exact::Sum& arriving, int label) {
          Exact& next = state(frame + 1, u, which);
          next.set_to_exp(score(frame, label));
          next.set_to_product(arriving, next);
          if (plan_.exact_flows != nullptr) share(row, u, which) = arriving.share;
        };
        const auto sum = into_blank(frame, u);
        emit(kBlank, sum, plan_.blank);
        if (u == sequence_.labels) break;
        const auto before = skips(u) ? sum : state(frame, u, kBlank).as_sum();
        emit(kLabel, Exact::add(state(frame, u, kLabel).as_sum(), before), class_at(u));
      }
      __syncthreads();
    }
  }

  /// Sets the posteriors after the last frame.
  __device__ void start_flows(double of_last_label) const {
    const int labels = sequence_.labels;
    for (int u = thread_index(); u <= labels; u += kExactThreads)
      flow(sequence_.frames, u) =
          u == labels ? ExactFlow{{1 - of_last_label, 0}, of_last_label} : ExactFlow{};
    __syncthreads();
  }

  __device__ void walk_back(int64_t segment) const {
    const int labels = sequence_.labels;
    const auto [first, end] = frames_of(segment);
    for (int64_t frame = end - 1; frame >= first; --frame) {
      for (int u = thread_index(); u <= labels; u += kExactThreads) {
        StatePosteriors now = flow(frame + 1, u).own;
        if (u < labels) now.label += flow(frame + 1, u + 1).to_left;
        flow(frame, u).own = flow_back(now, shares_at(frame - first, u), skips(u), flow(frame, u).to_left);
        share(frame - first, u, kLabel) = now.label;
      }
      __syncthreads();
    }
  }

  const CtcPlan<C>& plan_;
  const Sequence& sequence_;
  const T* scores_;
};

}  // namespace sternway::cuda
