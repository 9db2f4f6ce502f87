// A block takes the frames of one anchor, a warp to each. The posteriors of equal labels are summed in fixed
// point: integer atomics give the same bits in any order.
#include "cuda/ctc/plan.cuh"
#include "cuda/device/indexer.cuh"
#include "cuda/device/reduce.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = kFramesPerAnchor * kWarp;

template <class C>
using Fixed = std::conditional_t<sizeof(C) == 4, unsigned, unsigned long long>;
template <class C>
constexpr C kFixedOne = static_cast<C>(Fixed<C>{1} << (8 * sizeof(C) - 2));

/// The weight of the paths through a state, as a multiple of 2^exponent.
template <class C>
__device__ C paths_through(Weight<C> forward, Weight<C> backward, Weight<C> emission, int exponent) {
  // A total's exponent is far enough above the floors that this cannot overflow.
  const Weight<C> product = forward * backward * emission;
  return product.mantissa * Weight<C>::power_of_two(smaller(product.exponent - exponent, 64));
}

/// One frame of a sequence's lattice, counted from the start of its segment.
template <class C>
class LatticeFrame {
 public:
  __device__ LatticeFrame(const CtcPlan<C>& plan, const Sequence& sequence, int64_t frame, int exponent)
      : forward_(plan.label_states_of(sequence, 0) + frame * sequence.positions()),
        backward_(plan.label_states_of(sequence, 1) + frame * sequence.positions() + sequence.labels - 1),
        emissions_(plan.emissions_of(sequence) + frame * sequence.slots),
        exact_(sequence.route == Sequence::kExact),
        exponent_(exponent) {}

  __device__ C through_label(int u, int slot) const {
    if (exact_) return static_cast<C>(*reinterpret_cast<const double*>(forward_ + u));
    return paths_through(forward_[u], backward_[-u], emissions_[slot], exponent_);
  }

  __device__ Weight<C> emission(int slot) const { return emissions_[slot]; }

 private:
  const Weight<C>* forward_;
  const Weight<C>* backward_;
  const Weight<C>* emissions_;
  bool exact_;
  int exponent_;
};

/// The weight of all paths as a multiple of 2^exponent, summed over the states of an anchor frame by the
/// whole block. `anchor` counts from the start of the segment.
template <class C>
__device__ C total_at_anchor(const CtcPlan<C>& plan, const Sequence& sequence, int64_t anchor, int exponent) {
  const int labels = sequence.labels;
  const LatticeFrame<C> lattice(plan, sequence, anchor * kFramesPerAnchor, exponent);
  const Weight<C>* const forward = plan.blank_states_of(sequence, 0) + anchor * sequence.positions();
  const Weight<C>* const backward = plan.blank_states_of(sequence, 1) + anchor * sequence.positions();
  C sum = 0;
  for (int u = thread_index(); u <= labels; u += kThreads) {
    sum += paths_through(forward[u], backward[labels - u], lattice.emission(0), exponent);
    if (u < labels) sum += lattice.through_label(u, plan.slot_of_label[sequence.first_position + u]);
  }
  return reduce_group(sum, kThreads, 0, C{0}, Sum());
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    subtract_at_anchor(const __grid_constant__ CtcPlan<Compute<T>> plan, T* grad, Divisor batch, int window,
                       int64_t first_frame) {
  using C = Compute<T>;
  const auto [anchor, index] = batch.divide(block_index());
  const Sequence sequence = plan.sequences[index];
  if (first_frame + anchor * kFramesPerAnchor >= sequence.frames) return;
  const int lane = thread_index() % kWarp;
  const int64_t frame = first_frame + anchor * kFramesPerAnchor + thread_index() / kWarp;
  T* const row = grad + plan.grads.start(index) + frame * plan.grads.frame_stride;
  if (sequence.loss != sequence.loss || sequence.loss == INFINITY) {
    const T fill = narrow<T>(sequence.loss == INFINITY ? C{0} : C{NAN});
    for (int64_t label = lane; frame < sequence.frames && label < plan.scores.classes; label += kWarp)
      row[label] = fill;
    return;
  }

  const bool fast = sequence.route == Sequence::kFast;
  const int exponent = plan.totals[index].exponent;
  const C to_fixed = kFixedOne<C> / (fast ? total_at_anchor(plan, sequence, anchor, exponent) : C{1});
  if (frame >= sequence.frames) return;
  const LatticeFrame<C> lattice(plan, sequence, frame - first_frame, exponent);
  const C normaliser = plan.options.from_logits
                           ? exp(-static_cast<C>(plan.norms[index * plan.scores.frames + frame].log_sum))
                           : 0;
  const auto write = [&](int slot, C posterior) {
    const Weight<C> emission = lattice.emission(slot);
    const C probability = emission.mantissa * Weight<C>::power_of_two(emission.exponent) * normaliser;
    row[plan.class_of_slot[sequence.first_slot + slot]] =
        narrow<T>((probability - posterior) * static_cast<C>(sequence.scale));
  };

  Fixed<C>* const sums =
      reinterpret_cast<Fixed<C>*>(block_memory<char>() + kReduceBytes) + thread_index() / kWarp * window;
  Fixed<C> of_labels = 0;
  for (int first = 1; first < sequence.slots; first += window) {
    const int count = smaller(window, sequence.slots - first);
    for (int i = lane; i < count; i += kWarp) sums[i] = 0;
    __syncwarp();
#pragma unroll 4
    for (int u = lane; u < sequence.labels; u += kWarp) {
      const int slot = plan.slot_of_label[sequence.first_position + u];
      const auto share = static_cast<Fixed<C>>(lattice.through_label(u, slot) * to_fixed + C{0.5});
      if (share != 0 && slot >= first && slot < first + count) atomicAdd(sums + slot - first, share);
    }
    __syncwarp();
    for (int i = lane; i < count; i += kWarp) {
      of_labels += sums[i];
      write(first + i, static_cast<C>(sums[i]) / kFixedOne<C>);
    }
  }
  // The blank has the rest, unless it is masked and the rest is only rounding.
  of_labels = smaller(reduce_lanes(of_labels, kWarp, Sum()), static_cast<Fixed<C>>(kFixedOne<C>));
  const bool masked = fast && lattice.emission(0).exponent == kEmissionFloor;
  if (lane == 0)
    write(0, masked ? 0 : static_cast<C>(static_cast<Fixed<C>>(kFixedOne<C>) - of_labels) / kFixedOne<C>);
}

}  // namespace

template <class T>
void subtract_posteriors(const Context& context, const CtcPlan<Compute<T>>& plan, T* grad, int64_t segment) {
  constexpr int64_t kBytesPerSlot = kFramesPerAnchor * sizeof(Compute<T>);
  const int64_t window = smaller(smaller(plan.most_labels + 1, plan.scores.classes),
                                 (kSharedBytes - kReduceBytes) / kBytesPerSlot);
  const FrameRange frames = plan.segments.range(segment, plan.scores.frames);
  launch(context, "the CTC posterior kernel", subtract_at_anchor<T>,
         {plan.scores.batch * ceil_div(frames.end - frames.first, kFramesPerAnchor), kThreads,
          kReduceBytes + window * kBytesPerSlot},
         plan, grad, Divisor(plan.scores.batch), static_cast<int>(window), frames.first);
}

template void subtract_posteriors(const Context&, const CtcPlan<float>&, Float16*, int64_t);
template void subtract_posteriors(const Context&, const CtcPlan<float>&, BFloat16*, int64_t);
template void subtract_posteriors(const Context&, const CtcPlan<float>&, float*, int64_t);
template void subtract_posteriors(const Context&, const CtcPlan<double>&, double*, int64_t);

}  // namespace sternway::cuda
