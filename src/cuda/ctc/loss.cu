// Plans the scratch of a CTC call and queues its kernels; plan.cuh lists them.

#include <cmath>

#include "cuda/ctc/plan.cuh"
#include "cuda/device/host_arguments.h"
#include "cuda/device/scratch_arrays.h"
#include "rules/contiguous_rows.h"
#include "rules/ctc/hvp.h"
#include "runtime/environment.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

/// Sets `most_labels` and `likely_labels`.
template <class C>
void size_targets(CtcPlan<C>& plan, const View& lengths) {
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
  plan.likely_labels = smaller(plan.most_labels, likely);
}

/// Cuts the frames by what `take_scratch` takes for the longest sequence.
template <class C>
Segments segments_for(const CtcPlan<C>& plan, bool with_gradient) {
  constexpr int64_t kWeightBytes = sizeof(Weight<C>);
  constexpr int64_t kExactBytes = sizeof(ExactWeight<C>);
  const int64_t positions = plan.likely_labels + 1;
  const int64_t emissions = smaller(plan.scores.classes, positions) * kWeightBytes;
  const int64_t states = 2 * positions * kWeightBytes;
  if (!with_gradient) return plan_segments(plan.scores.frames, emissions, states);
  return plan_segments(plan.scores.frames, emissions + states + states / kFramesPerAnchor,
                       states + 2 * positions * kExactBytes / kSegmentsPerExactCheckpoint);
}

template <class C>
void take_scratch(CtcPlan<C>& plan, Scratch& scratch, bool with_gradient) {
  const int64_t batch = plan.scores.batch;
  const int64_t frames = plan.segments.frames;
  const int64_t positions = plan.positions =
      (plan.targets.padded ? batch * plan.most_labels : plan.targets.capacity) + 3 * batch;
  plan.slots_by_class = batch * plan.scores.classes < positions;
  const int64_t slots = smaller(batch * plan.scores.classes, positions);
  const int64_t kept = with_gradient ? positions : 0;
  const int64_t anchors = plan.segments.anchors();
  take_together(scratch, array(plan.sequences, batch), array(plan.slot_of_class, batch, plan.scores.classes),
                array(plan.slot_of_label, positions), array(plan.class_of_slot, slots),
                array(plan.norms, batch, chunked(plan.scores.frames)), array(plan.emissions, slots, frames),
                array(plan.totals, batch), array(plan.label_states[0], kept, frames),
                array(plan.label_states[1], kept, frames), array(plan.blank_states[0], kept, anchors),
                array(plan.blank_states[1], kept, anchors),
                array(plan.strip_edges, strip_positions(plan) > plan.most_labels ? 0 : 8 * batch, frames),
                array(plan.checkpoints, positions, 2 * plan.segments.checkpoints()),
                array(plan.exact_states, positions, 4), array(plan.exact_flows, kept, 2),
                array(plan.exact_checkpoints, kept, 2 * plan.segments.exact_checkpoints()));
}

/// The steps after `read_frames`, for a lattice that is kept whole. `grad` may be null.
template <class T>
void queue_whole_lattice(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores, T* grad) {
  run_recursions(context, plan, 0, grad != nullptr);
  settle_losses(context, plan, scores);
  if (grad != nullptr) subtract_posteriors(context, plan, grad, 0);
}

/// The same for several segments.
template <class T>
void queue_segments(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores, T* grad) {
  for (int64_t segment = 0; segment < plan.segments.count; ++segment) {
    gather_emissions(context, plan, scores, segment);
    run_recursions(context, plan, segment, false);
  }
  settle_losses(context, plan, scores);
  if (grad == nullptr) return;
  for (int64_t segment = plan.segments.count - 1; segment >= 0; --segment) {
    gather_emissions(context, plan, scores, segment);
    run_recursions(context, plan, segment, true);
    redo_exact_segment(context, plan, scores, segment);
    subtract_posteriors(context, plan, grad, segment);
  }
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
  size_targets(plan, call.inputs[3]);
  plan.segments = segments_for(plan, grad != nullptr);
  take_scratch(plan, scratch, grad != nullptr);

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
  const auto queue_lattice = plan.segments.count == 1 ? queue_whole_lattice<T> : queue_segments<T>;
  queue_lattice(call.context, plan, scores.data<const T>(), grad_data);
  return plan;
}

template <class C>
void queue_hvp(const KernelCall& call, const View& scores, const View& vector, const View& product) {
  Scratch scratch(call.context);
  multiply_by_hessian(call.context, scratch, queue_kernels<C>(call, scratch, scores, nullptr), scores, vector,
                      product);
}

}  // namespace

Segments plan_segments(int64_t frames, int64_t frame_bytes, int64_t checkpoint_bytes) {
  // The limit is on one sequence, so that a large batch of ordinary ones never pays for a second pass.
  static const int64_t limit = integer_setting("STERNWAY_CUDA_LATTICE_MB", 256, 0, int64_t{1} << 30) << 20;
  const Segments whole{.count = 1, .frames = chunked(frames)};
  if (frames <= limit / frame_bytes) return whole;
  // The scratch is least when one segment takes as much as all the checkpoints.
  const double best = std::sqrt(static_cast<double>(frames) * static_cast<double>(checkpoint_bytes) /
                                static_cast<double>(frame_bytes));
  const int64_t length = round_up(static_cast<int64_t>(std::ceil(best)), kFramesPerAnchor);
  if (length >= whole.frames) return whole;
  return {.count = ceil_div(whole.frames, length), .frames = length};
}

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
