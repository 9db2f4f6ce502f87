#include "cuda/ctc/plan.cuh"
#include "cuda/device/indexer.cuh"
#include "cuda/softmax/slice_fragments.cuh"

namespace sternway::cuda {
namespace {

/// exp(score - max), reduced in double: in float the difference alone would lose 3e-5 at scores in the
/// hundreds.
template <class C>
__device__ Weight<C> emission(double score, double max) {
  const double power = (score - max) * kLog2E;
  if (!(power > kEmissionFloor && power <= 0)) return {1, kEmissionFloor};
  const double whole = rint(power);
  return {static_cast<C>(exp2(power - whole)), static_cast<int>(whole)};
}

/// `group` threads to a frame, as in `reduce_group`.
template <class T>
__global__ void __launch_bounds__(kRowBound<Compute<T>>, 1)
    read_frame(const __grid_constant__ CtcPlan<Compute<T>> plan, const T* __restrict__ scores,
               T* __restrict__ grad, Divisor batch, int group, int cached) {
  using C = Compute<T>;
  using Rule = Softmax<T>;
  constexpr int kN = kPerPacket<T>;

  const int member = thread_index() % group;
  const auto [frame, index] =
      batch.divide(block_index() * (block_threads() / group) + thread_index() / group);
  const Sequence& sequence = plan.sequences[index];
  const bool live = frame < sequence.frames;
  const auto classes = static_cast<int>(plan.scores.classes);
  const T* const row = scores + plan.scores.start(index) + frame * plan.scores.frame_stride;

  const RowStream<Rule> stream{row, nullptr, live ? classes : 0, member, group, cached};
  const Totals<C> totals = merged_over_group<Rule>(stream.totals(), group);
  if (frame >= plan.scores.capacity(index)) return;

  const bool fast = live && sequence.route == Sequence::kFast;
  if (grad != nullptr) {
    T* const out = grad + plan.grads.start(index) + frame * plan.grads.frame_stride;
    if (fast && plan.options.from_logits) {
      const Mapping<C> mapping = Rule{{}, false}.mapping(totals, static_cast<C>(sequence.scale));
      stream.map(out, mapping);
    } else {
      for (int64_t at = member * kN - phase_of(out); at < classes; at += group * kN) {
        store_packet(out, at, int64_t{classes}, Packet<T>{});
      }
    }
  }
  if (!live) return;

  if (member == 0) {
    const bool broken = totals.max == C{INFINITY} || totals.sum != totals.sum ||
                        (plan.options.from_logits && totals.sum == 0);
    plan.norms[index * plan.scores.frames + frame] = {totals.shift(),
                                                      broken ? NAN : log(static_cast<double>(totals.sum))};
  }
  if (plan.segments.count > 1) return;
  Weight<C>* const emissions = plan.emissions_of(sequence) + frame * sequence.slots;
  for (int slot = member; slot < sequence.slots; slot += group) {
    emissions[slot] = emission<C>(widen(row[plan.class_of_slot[sequence.first_slot + slot]]), totals.shift());
  }
}

constexpr int kGatherThreads = 128;

/// One block writes the emissions of one frame of a segment, from the maximum that `read_frame` has found.
template <class T>
__global__ void __launch_bounds__(kGatherThreads)
    gather_frame(const __grid_constant__ CtcPlan<Compute<T>> plan, const T* scores, Divisor batch,
                 int64_t segment) {
  using C = Compute<T>;
  const auto [row, index] = batch.divide(block_index());
  const Sequence& sequence = plan.sequences[index];
  const int64_t frame = segment * plan.segments.frames + row;
  if (sequence.slots == 0 || frame >= chunked(sequence.frames)) return;
  Weight<C>* const emissions = plan.emissions_of(sequence) + row * sequence.slots;
  if (frame >= sequence.frames) {
    for (int slot = thread_index(); slot < sequence.slots; slot += kGatherThreads)
      emissions[slot] = emission_after_end<C>(slot);
    return;
  }
  const T* const of_frame = scores + plan.scores.start(index) + frame * plan.scores.frame_stride;
  const double max = plan.norms[index * plan.scores.frames + frame].max;
  for (int slot = thread_index(); slot < sequence.slots; slot += kGatherThreads)
    emissions[slot] = emission<C>(widen(of_frame[plan.class_of_slot[sequence.first_slot + slot]]), max);
}

}  // namespace

template <class T>
void read_frames(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores, T* grad) {
  constexpr int kN = kPerPacket<T>;
  const bool aligned =
      is_aligned(scores) && (plan.scores.frame_stride | plan.scores.sequence_stride) % kN == 0;
  const int64_t fragments =
      ceil_div(packets_touched<T>(plan.scores.classes, aligned), RowStream<Softmax<T>>::kPackets);
  RowBlock block = plan_row_block(context, fragments, grad != nullptr && plan.options.from_logits);
  const int group = fragments <= 8 ? 8 : block.threads;
  if (group <= kWarp) block.threads = 128;
  launch(context, "the CTC frame kernel", read_frame<T>,
         {ceil_div(plan.scores.batch * plan.scores.frames, block.threads / group), block.threads,
          block.shared_bytes()},
         plan, scores, grad, Divisor(plan.scores.batch), group, block.cached);
}

template <class T>
void gather_emissions(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores,
                      int64_t segment) {
  launch(context, "the CTC emission kernel", gather_frame<T>,
         {plan.scores.batch * plan.segments.frames, kGatherThreads}, plan, scores, Divisor(plan.scores.batch),
         segment);
}

template void read_frames(const Context&, const CtcPlan<float>&, const Float16*, Float16*);
template void read_frames(const Context&, const CtcPlan<float>&, const BFloat16*, BFloat16*);
template void read_frames(const Context&, const CtcPlan<float>&, const float*, float*);
template void read_frames(const Context&, const CtcPlan<double>&, const double*, double*);
template void gather_emissions(const Context&, const CtcPlan<float>&, const Float16*, int64_t);
template void gather_emissions(const Context&, const CtcPlan<float>&, const BFloat16*, int64_t);
template void gather_emissions(const Context&, const CtcPlan<float>&, const float*, int64_t);
template void gather_emissions(const Context&, const CtcPlan<double>&, const double*, int64_t);

}  // namespace sternway::cuda
