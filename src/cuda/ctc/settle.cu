#include "cuda/ctc/exact_route.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = kExactThreads;

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    settle_loss(const __grid_constant__ CtcPlan<Compute<T>> plan, const T* scores) {
  using C = Compute<T>;
  const int64_t index = block_index();
  Sequence sequence = plan.sequences[index];
  double offset = 0;
  for (int64_t frame = thread_index(); frame < sequence.frames; frame += kThreads) {
    const FrameNorm norm = plan.norms[index * plan.scores.frames + frame];
    offset += plan.options.from_logits || norm.log_sum != norm.log_sum ? norm.log_sum : -norm.max;
  }
  offset = reduce_group(offset, kThreads, 0, 0.0, Sum());

  double loss = offset;
  if (sequence.route == Sequence::kInvalid || offset != offset) {
    loss = NAN;
  } else if (sequence.route == Sequence::kInfeasible) {
    loss = INFINITY;
  } else if (sequence.frames > 0) {
    const Weight<C> total = plan.totals[index];
    if (clears_floors(total.exponent, sequence.frames)) {
      loss -= log(static_cast<double>(total.mantissa)) + total.exponent * kLn2;
    } else {
      sequence.route = Sequence::kExact;
      const ExactRoute<T> route(plan, sequence, scores);
      const double log_total = route.is_needed() ? route.run() : -INFINITY;
      loss = (plan.options.from_logits ? offset : 0) - log_total;
    }
  }
  if (thread_index() != 0) return;
  sequence.loss = settled_loss<C>(plan.options, loss);
  plan.sequences[index] = sequence;
  if (plan.options.reduction == Reduction::none) {
    plan.loss[index * plan.loss_stride] = static_cast<C>(reported_loss(plan.options, sequence.loss));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    redo_segment(const __grid_constant__ CtcPlan<Compute<T>> plan, const T* scores, int64_t segment) {
  const Sequence sequence = plan.sequences[block_index()];
  // A loss of NaN or +inf has no posteriors, and may have left no checkpoints.
  if (sequence.route != Sequence::kExact || !(sequence.loss < INFINITY)) return;
  ExactRoute<T>(plan, sequence, scores).redo_posteriors(segment);
}

template <class C>
__global__ void __launch_bounds__(kThreads) sum_losses(const __grid_constant__ CtcPlan<C> plan) {
  double sum = 0;
  for (int64_t index = thread_index(); index < plan.scores.batch; index += kThreads) {
    const Sequence& sequence = plan.sequences[index];
    sum += reported_loss(plan.options, sequence.loss) *
           loss_weight(plan.options, plan.scores.batch, sequence.labels);
  }
  sum = reduce_group(sum, kThreads, 0, 0.0, Sum());
  if (thread_index() == 0) *plan.loss = static_cast<C>(sum);
}

}  // namespace

template <class C>
void reduce_losses(const Context& context, const CtcPlan<C>& plan) {
  if (plan.options.reduction == Reduction::none) return;
  launch(context, "the CTC reduction kernel", sum_losses<C>, {1, kThreads, kReduceBytes}, plan);
}

template <class T>
void settle_losses(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores) {
  launch(context, "the CTC loss kernel", settle_loss<T>, {plan.scores.batch, kThreads, 2 * kReduceBytes},
         plan, scores);
  reduce_losses(context, plan);
}

template <class T>
void redo_exact_segment(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores,
                        int64_t segment) {
  launch(context, "the CTC exact segment kernel", redo_segment<T>, {plan.scores.batch, kThreads}, plan,
         scores, segment);
}

template void reduce_losses(const Context&, const CtcPlan<float>&);
template void reduce_losses(const Context&, const CtcPlan<double>&);
template void settle_losses(const Context&, const CtcPlan<float>&, const Float16*);
template void settle_losses(const Context&, const CtcPlan<float>&, const BFloat16*);
template void settle_losses(const Context&, const CtcPlan<float>&, const float*);
template void settle_losses(const Context&, const CtcPlan<double>&, const double*);
template void redo_exact_segment(const Context&, const CtcPlan<float>&, const Float16*, int64_t);
template void redo_exact_segment(const Context&, const CtcPlan<float>&, const BFloat16*, int64_t);
template void redo_exact_segment(const Context&, const CtcPlan<float>&, const float*, int64_t);
template void redo_exact_segment(const Context&, const CtcPlan<double>&, const double*, int64_t);

}  // namespace sternway::cuda
