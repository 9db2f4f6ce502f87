#include "cuda/ctc/plan.cuh"
#include "cuda/device/labels.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

/// Slots are numbered in whatever order the threads arrive. No result depends on it, since sums by slot are
/// integers.
template <class C>
__device__ int assign_slots(const CtcPlan<C>& plan, const Sequence& sequence, const Integers& labels,
                            int* slot_of_class) {
  int* const slots = reinterpret_cast<int*>(block_memory<char>() + 3 * kReduceBytes);
  int* const class_of_slot = plan.class_of_slot + sequence.first_slot;
  int* const slot_of_label = plan.slot_of_label + sequence.first_position;
  if (thread_index() == 0) {
    *slots = 1;
    class_of_slot[0] = plan.blank;
    slot_of_label[sequence.labels] = 0;
  }
  for (int u = thread_index(); u < sequence.labels; u += kThreads) slot_of_class[labels[u]] = 0;
  __syncthreads();
  for (int u = thread_index(); u < sequence.labels; u += kThreads) {
    const auto label = static_cast<int>(labels[u]);
    if (atomicCAS(slot_of_class + label, 0, -1) != 0) continue;
    const int slot = atomicAdd(slots, 1);
    class_of_slot[slot] = label;
    atomicExch(slot_of_class + label, slot);
  }
  __syncthreads();
  for (int u = thread_index(); u < sequence.labels; u += kThreads)
    slot_of_label[u] = slot_of_class[labels[u]];
  return *slots;
}

template <class C>
__global__ void __launch_bounds__(kThreads) index_sequence(const __grid_constant__ CtcPlan<C> plan) {
  const int64_t index = block_index();
  const TargetLayout& targets = plan.targets;
  const int64_t capacity = plan.scores.capacity(index);
  const int64_t frames = plan.scores.length(index, plan.input_lengths);
  const int64_t count = targets.length(index);
  const int64_t before = targets.padded ? 0 : labels_before(targets, index, 0);
  const int64_t total = targets.padded ? 0 : labels_before(targets, plan.scores.batch, 4);
  const bool frames_fit = is_valid_length(frames, capacity);
  const bool labels_fit = targets.holds(index, before, total);

  Sequence sequence{};
  sequence.frames = frames_fit ? frames : capacity;
  sequence.labels = labels_fit ? static_cast<int>(count) : 0;
  sequence.first_position = ((targets.padded ? index * plan.most_labels : before) + 3 * index) & ~int64_t{1};
  sequence.first_slot = plan.slots_by_class ? index * plan.scores.classes : sequence.first_position;
  sequence.scale = gradient_weight(plan.options, plan.scores.batch, sequence.frames, sequence.labels) *
                   (plan.loss_grad != nullptr ? plan.loss_grad[index * plan.loss_grad_stride] : C{1});

  const Integers labels = targets.labels_of(index, labels_fit ? before : 0);
  int bad = 0;
  int repeats = 0;
  for (int u = thread_index(); u < sequence.labels; u += kThreads) {
    const int64_t label = labels[u];
    bad += is_valid_label(label, plan.scores.classes, plan.blank) ? 0 : 1;
    repeats += u > 0 && label == labels[u - 1] ? 1 : 0;
  }
  bad = reduce_group(bad, kThreads, 1, 0, Sum());
  repeats = reduce_group(repeats, kThreads, 2, 0, Sum());

  if (!frames_fit || !labels_fit || bad > 0) {
    sequence.route = Sequence::kInvalid;
  } else if (count + repeats > frames) {
    sequence.route = Sequence::kInfeasible;
  } else {
    sequence.route = Sequence::kFast;
    sequence.slots = assign_slots(plan, sequence, labels, plan.slot_of_class + index * plan.scores.classes);
    if (plan.segments.count == 1) {
      Weight<C>* const after_end = plan.emissions_of(sequence) + frames * sequence.slots;
      for (int64_t i = thread_index(); i < (chunked(frames) - frames) * sequence.slots; i += kThreads)
        after_end[i] = emission_after_end<C>(i % sequence.slots);
    }
  }
  if (thread_index() == 0) plan.sequences[index] = sequence;
}

}  // namespace

template <class C>
void index_targets(const Context& context, const CtcPlan<C>& plan) {
  launch(context, "the CTC target kernel", index_sequence<C>, {plan.scores.batch, kThreads, 5 * kReduceBytes},
         plan);
}

template void index_targets(const Context&, const CtcPlan<float>&);
template void index_targets(const Context&, const CtcPlan<double>&);

}  // namespace sternway::cuda
