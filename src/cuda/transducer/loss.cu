// Plans the scratch of a transducer loss and queues its kernels; plan.cuh lists them.
#include "cuda/device/host_arguments.h"
#include "cuda/device/launcher.h"
#include "cuda/device/scratch_arrays.h"
#include "cuda/transducer/plan.cuh"
#include "rules/contiguous_rows.h"

namespace sternway::cuda {
namespace {

/// A bound on the positions of a valid sequence; exact if the target lengths are on the host.
int64_t most_positions(const NodeLayout& logits, const TargetLayout& targets, const View& lengths) {
  int64_t longest = targets.capacity;
  if (!lengths.defined || lengths.device == kCpu) {
    longest = 0;
    for (int64_t index = 0; index < logits.batch; ++index) longest = larger(longest, targets.length(index));
  }
  return smaller(longest + 1, larger<int64_t>(logits.positions, 1));
}

template <class C>
void take_scratch(TransducerPlan<C>& plan, Scratch& scratch, bool with_gradient) {
  const int64_t batch = plan.logits.batch;
  const int64_t positions = plan.targets.padded ? batch * plan.most_positions : plan.targets.capacity + batch;
  const int64_t ring_bytes = plan.most_positions * plan.ring_per_position() * int64_t{sizeof(Weight<double>)};
  take_together(scratch, array(plan.sequences, batch), array(plan.records, plan.rows, plan.topology.fields),
                array(plan.shares, with_gradient ? plan.rows + batch : 0, plan.topology.arc_count),
                array(plan.fast_ring, kSweepReduceBytes + ring_bytes <= kSharedBytes ? 0 : positions,
                      plan.ring_per_position()),
                array(plan.exact_weights, positions, ExactForward<C>::weights_per_position(plan.topology)));
}

/// `logits` and `grad`, which may be null, have contiguous rows.
template <class T>
void queue_kernels(const KernelCall& call, const View& logits, const View* grad) {
  using C = Compute<T>;
  const auto& options = call.attributes.as<TransducerOptions>();
  const View& loss = call.outputs[0];
  TransducerPlan<C> plan{};
  plan.logits = node_layout_of(logits);
  plan.settings = loss_settings_of(options, plan.logits);
  plan.topology = topology_of(options, plan.logits.frames);
  plan.rows = plan.logits.first_row(plan.logits.batch);
  plan.input_lengths = integers_of(call.inputs[kInputLengths]);
  plan.targets = target_layout_of(call.inputs[kTargets], call.inputs[kTargetLengths]);
  plan.most_positions = most_positions(plan.logits, plan.targets, call.inputs[kTargetLengths]);
  plan.loss = loss.data<C>();
  plan.loss_stride = loss.rank() == 0 ? 0 : loss.strides[0];
  if (grad != nullptr) {
    plan.grads = node_layout_of(*grad);
    if (const View& loss_grad = call.inputs[kLossGrad]; loss_grad.defined) {
      plan.loss_grad = loss_grad.data<const C>();
      plan.loss_grad_stride = loss_grad.rank() == 0 ? 0 : loss_grad.strides[0];
    }
  }
  Scratch scratch(call.context);
  take_scratch(plan, scratch, grad != nullptr);

  HostArguments on_host;
  on_host.add_splits(plan.logits.splits, plan.logits.batch);
  on_host.add_lengths(plan.input_lengths, call.inputs[kInputLengths]);
  on_host.add_splits(plan.targets.splits, plan.logits.batch);
  on_host.add_lengths(plan.targets.lengths, call.inputs[kTargetLengths]);
  on_host.add_labels(plan.targets, call.inputs[kTargets]);
  on_host.upload(call.context, scratch);
  plan.grads.splits = plan.logits.splits;

  check_sequences(call.context, plan);
  measure_rows(call.context, plan, logits.data<const T>());
  solve_lattices(call.context, plan);
  if (grad != nullptr) write_rows(call.context, plan, logits.data<const T>(), grad->data<T>());
}

void transducer_loss(const KernelCall& call) {
  with_contiguous_rows(
      call.context, call.inputs[kLogits], call.outputs.size() > 1 ? &call.outputs[1] : nullptr,
      [&](const View& logits, const View* grad) {
        with_floating_type(logits.dtype, [&]<class T>() { queue_kernels<T>(call, logits, grad); });
      });
}

}  // namespace

void register_transducer(Registry& registry) {
  for (const char* op : {"rnnt_loss", "rnnt_loss_and_grad", "tdt_loss", "tdt_loss_and_grad"}) {
    for (const Layout layout : {Layout::dense, Layout::ragged})
      serve<transducer_loss>(registry, op, layout, kFloatingDTypes);
  }
}

}  // namespace sternway::cuda
