// Lengths and labels that lie on the device are checked here, before any is used as an index.
#include "cuda/device/labels.cuh"
#include "cuda/transducer/plan.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 128;

template <class C>
__global__ void __launch_bounds__(kThreads) check_sequence(const __grid_constant__ TransducerPlan<C> plan) {
  const int64_t index = block_index();
  const TargetLayout& targets = plan.targets;
  const int64_t before = targets.padded ? 0 : labels_before(targets, index, 0);
  const int64_t total = targets.padded ? 0 : labels_before(targets, plan.logits.batch, 1);
  const bool labels_fit = targets.holds(index, before, total);
  const int64_t count = labels_fit ? targets.length(index) : 0;
  const int64_t frames = plan.logits.grid_of(index, count).length(index, plan.input_lengths);

  const Integers labels = targets.labels_of(index, labels_fit ? before : 0);
  int bad = 0;
  for (int64_t u = thread_index(); u < count; u += kThreads)
    bad += is_valid_label(labels[u], plan.settings.classes, plan.settings.blank) ? 0 : 1;
  bad = reduce_group(bad, kThreads, 2, 0, Sum());
  if (thread_index() != 0) return;

  const bool is_valid = labels_fit && bad == 0 && plan.logits.holds(index, frames, count);
  const NodeGrid all_rows = plan.logits.grid_of(index, 0);
  const C upstream = plan.loss_grad != nullptr ? plan.loss_grad[index * plan.loss_grad_stride] : C{1};
  plan.sequences[index] = {.is_valid = is_valid,
                           .frames = is_valid ? frames : all_rows.frames,
                           .labels = is_valid ? count : all_rows.positions - 1,
                           .labels_before = before,
                           .scale = upstream * plan.settings.weight,
                           .loss = NAN};
}

}  // namespace

template <class C>
void check_sequences(const Context& context, const TransducerPlan<C>& plan) {
  launch(context, "the transducer's target kernel", check_sequence<C>,
         {plan.logits.batch, kThreads, 3 * kReduceBytes}, plan);
}

template void check_sequences(const Context&, const TransducerPlan<float>&);
template void check_sequences(const Context&, const TransducerPlan<double>&);

}  // namespace sternway::cuda
