// Plans the scratch of a CTC call and queues its kernels; plan.cuh lists them.

#include "cuda/ctc/plan.cuh"
#include "cuda/device/host_arguments.h"
#include "cuda/device/scratch_arrays.h"
#include "rules/contiguous_rows.h"
#include "rules/ctc/hvp.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

/// Sets `most_labels`, and returns how many positions a block of the recursion should take at a time.
template <class C>
int64_t size_targets(CtcPlan<C>& plan, const View& lengths) {
  const TargetLayout& targets = plan.targets;
  const int64_t batch = plan.scores.batch;
  int64_t longest = targets.capacity;
  int64_t likely = longest;
  if (!lengths.defined || lengths.device == kCpu) {
    longest = 0;
    for (int64_t index = 0; index < batch; ++index) longest = larger(longest, targets.length(index));
    likely = longest;
  } else if (!targets.padded) {
    likely = 4 * ceil_div(targets.capacity, larger<int64_t>(batch, 1));
  }
  plan.most_labels = smaller(longest, plan.scores.frames);
  return smaller<int64_t>(smaller(plan.most_labels, likely) + 1, kLongestStrip<C>);
}

template <class C>
void take_scratch(CtcPlan<C>& plan, Scratch& scratch, bool with_gradient, int64_t strip) {
  const int64_t batch = plan.scores.batch;
  const int64_t frames = chunked(plan.scores.frames);
  const int64_t positions = plan.positions =
      (plan.targets.padded ? batch * plan.most_labels : plan.targets.capacity) + 3 * batch;
  plan.slots_by_class = batch * plan.scores.classes < positions;
  const int64_t slots = smaller(batch * plan.scores.classes, positions);
  const int64_t kept = with_gradient ? positions : 0;
  const int64_t anchors = plan.anchors();
  take_together(scratch, array(plan.sequences, batch), array(plan.slot_of_class, batch, plan.scores.classes),
                array(plan.slot_of_label, positions), array(plan.class_of_slot, slots),
                array(plan.norms, batch, frames), array(plan.emissions, slots, frames),
                array(plan.totals, batch), array(plan.label_states[0], kept, frames),
                array(plan.label_states[1], kept, frames), array(plan.blank_states[0], kept, anchors),
                array(plan.blank_states[1], kept, anchors),
                array(plan.strip_edges, strip > plan.most_labels ? 0 : 8 * batch, frames),
                array(plan.exact_states, positions, 4), array(plan.exact_flows, kept, 2));
}

/// `scores` and `grad`, which may be null, have contiguous frames. The plan lasts as long as `scratch`.
template <class T>
CtcPlan<Compute<T>> queue_kernels(const KernelCall& call, Scratch& scratch, const View& scores,
                                  const View* grad) {
  using C = Compute<T>;
  const View& targets = call.inputs[1];
  const View& loss = call.outputs[0];
  CtcPlan<C> plan{};
  plan.options = call.attributes.as<CtcOptions>();
  plan.scores = frame_layout_of(scores, plan.options.batch_first);
  plan.blank = static_cast<int>(blank_index(plan.options, plan.scores.classes));
  plan.input_lengths = integers_of(call.inputs[2]);
  plan.targets = target_layout_of(targets, call.inputs[3]);
  plan.loss = loss.data<C>();
  plan.loss_stride = loss.rank() == 0 ? 0 : loss.strides[0];
  if (grad != nullptr) plan.grads = frame_layout_of(*grad, plan.options.batch_first);
  if (call.inputs.size() > kLossGrad && call.inputs[kLossGrad].defined) {
    const View& loss_grad = call.inputs[kLossGrad];
    plan.loss_grad = loss_grad.data<const C>();
    plan.loss_grad_stride = loss_grad.rank() == 0 ? 0 : loss_grad.strides[0];
  }
  const int64_t strip = size_targets(plan, call.inputs[3]);
  take_scratch(plan, scratch, grad != nullptr, strip);

  HostArguments on_host;
  on_host.add_splits(plan.scores.splits, plan.scores.batch);
  on_host.add_lengths(plan.input_lengths, call.inputs[2]);
  on_host.add_splits(plan.targets.splits, plan.scores.batch);
  on_host.add_lengths(plan.targets.lengths, call.inputs[3]);
  on_host.add_labels(plan.targets, targets);
  on_host.upload(call.context, scratch);
  plan.grads.splits = plan.scores.splits;

  T* const grad_data = grad != nullptr ? grad->data<T>() : nullptr;
  index_targets(call.context, plan);
  read_frames(call.context, plan, scores.data<const T>(), grad_data);
  run_recursions(call.context, plan, strip);
  settle_losses(call.context, plan, scores.data<const T>());
  if (grad != nullptr) subtract_posteriors(call.context, plan, grad_data);
  return plan;
}

template <class C>
void queue_hvp(const KernelCall& call, const View& scores, const View& vector, const View& product) {
  Scratch scratch(call.context);
  multiply_by_hessian(call.context, scratch, queue_kernels<C>(call, scratch, scores, nullptr), scores, vector,
                      product);
}

}  // namespace

void ctc_loss(const KernelCall& call) {
  with_contiguous_rows(call.context, call.inputs[0], call.outputs.size() > 1 ? &call.outputs[1] : nullptr,
                       [&](const View& scores, const View* grad) {
                         Scratch scratch(call.context);
                         with_floating_type(
                             scores.dtype, [&]<class T>() { queue_kernels<T>(call, scratch, scores, grad); });
                       });
}

void ctc_loss_hvp(const KernelCall& call) {
  with_hvp_rows(call, [&](const View& scores, const View& vector, const View& product) {
    (scores.dtype == DType::float32 ? queue_hvp<float> : queue_hvp<double>)(call, scores, vector, product);
  });
}

}  // namespace sternway::cuda
