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
  /// largest score. With a gradient, it leaves each label state's posterior where the forward state would be.
  __device__ double run() const {
    const int labels = sequence_.labels;
    walk_forward();
    const auto end = into_blank(sequence_.frames, labels);
    if (end.mantissa == 0) return -INFINITY;
    if (plan_.exact_flows != nullptr) walk_back(end.share);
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

 protected:
  enum State { kBlank, kLabel };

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
  /// A cell's `ArrivalShares` take the room of the fast route's two label states.
  __device__ double& share(int64_t frame, int u, State into) const {
    return *reinterpret_cast<double*>(plan_.label_states_of(sequence_, into == kLabel ? 0 : 1) +
                                      frame * sequence_.positions() + u);
  }

  __device__ ArrivalShares shares_at(int64_t frame, int u) const {
    return {share(frame, u, kBlank), u < sequence_.labels ? share(frame, u, kLabel) : 0};
  }

  __device__ typename Exact::Sum into_blank(int64_t frame, int u) const {
    const auto stayed = state(frame, u, kBlank).as_sum();
    return u > 0 ? Exact::add(stayed, state(frame, u - 1, kLabel).as_sum()) : stayed;
  }

  __device__ void walk_forward() const {
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
      state(0, u, kBlank).set_to_exp(u == 0 ? 0 : -INFINITY);
      state(0, u, kLabel).set_to_exp(-INFINITY);
    }
    __syncthreads();
    for (int64_t frame = 0; frame < sequence_.frames; ++frame) {
      for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
        const auto emit = [&](State which, const typename Exact::Sum& arriving, int label) {
          Exact& next = state(frame + 1, u, which);
          next.set_to_exp(score(frame, label));
          next.set_to_product(arriving, next);
          if (plan_.exact_flows != nullptr) share(frame, u, which) = arriving.share;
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

  __device__ void walk_back(double of_last_label) const {
    const int labels = sequence_.labels;
    const auto flow = [&](int64_t frame, int u) -> ExactFlow& {
      return plan_.exact_flows[(sequence_.first_position + u) * 2 + frame % 2];
    };
    for (int u = thread_index(); u <= labels; u += kExactThreads)
      flow(sequence_.frames, u) =
          u == labels ? ExactFlow{{1 - of_last_label, 0}, of_last_label} : ExactFlow{};
    __syncthreads();
    for (int64_t frame = sequence_.frames - 1; frame >= 0; --frame) {
      for (int u = thread_index(); u <= labels; u += kExactThreads) {
        StatePosteriors now = flow(frame + 1, u).own;
        if (u < labels) now.label += flow(frame + 1, u + 1).to_left;
        flow(frame, u).own = flow_back(now, shares_at(frame, u), skips(u), flow(frame, u).to_left);
        share(frame, u, kLabel) = now.label;
      }
      __syncthreads();
    }
  }

  const CtcPlan<C>& plan_;
  const Sequence& sequence_;
  const T* scores_;
};

}  // namespace sternway::cuda
