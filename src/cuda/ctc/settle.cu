#include "cuda/ctc/plan.cuh"
#include "cuda/device/reduce.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;

/// The recursions of one sequence in `SplitLog`s, by one block, with the states in global memory. It leaves
/// each label state's posterior where the forward state would be.
template <class T>
class ExactRoute {
 public:
  using C = Compute<T>;

  __device__ ExactRoute(const CtcPlan<C>& plan, const Sequence& sequence, const T* scores)
      : plan_(plan), sequence_(sequence), scores_(scores + plan.scores.start(block_index())) {}

  /// The weight of all paths.
  __device__ SplitLog run() const {
    const bool keeps = plan_.label_states[0] != nullptr;
    // A `SplitLog` takes the room of the forward and the backward state together.
    const auto part = [&](int which, int64_t cell) -> double& {
      return *reinterpret_cast<double*>(plan_.label_states_of(sequence_, which) + cell);
    };
    SplitLog total;
    for (int direction = 0; direction < (keeps ? 2 : 1) && (direction == 0 || !total.is_zero());
         ++direction) {
      const SplitLog reached = walk(direction, [&](int64_t cell, SplitLog before, SplitLog after) {
        if (direction == 1) {
          const double share = (SplitLog{part(0, cell), part(1, cell)} * before).share_of(total);
          part(0, cell) = share;
        } else if (keeps) {
          part(0, cell) = after.coarse;
          part(1, cell) = after.fine;
        }
      });
      if (direction == 0) total = reached;
    }
    return total;
  }

  /// What the emissions were divided by, in the order of the recursion.
  __device__ SplitLog all_shifts() const {
    SplitLog product{0, 0};
    for (int64_t frame = 0; frame < sequence_.frames; ++frame) product = product * max_at(frame);
    return product;
  }

 private:
  __device__ SplitLog max_at(int64_t frame) const {
    return SplitLog::of(plan_.norms[block_index() * plan_.scores.frames + frame].max);
  }

  /// Shows `visit` each label state before and after its emission.
  template <class Visit>
  __device__ SplitLog walk(int direction, const Visit& visit) const {
    const int labels = sequence_.labels;
    const auto place = [&](int u) { return direction == 0 ? u : labels - 1 - u; };
    const auto class_at = [&](int u) {
      return plan_
          .class_of_slot[sequence_.first_slot + plan_.slot_of_label[sequence_.first_position + place(u)]];
    };
    const auto state = [&](int64_t step, int u, int is_label) -> SplitLog& {
      return plan_.exact_states[(sequence_.first_position + u) * 4 + step % 2 * 2 + is_label];
    };
    const auto into_blank = [&](int64_t step, int u) {
      return state(step, u, 0) + (u > 0 ? state(step, u - 1, 1) : SplitLog());
    };

    __syncthreads();
    for (int u = thread_index(); u <= labels; u += kThreads) {
      state(0, u, 0) = u == 0 ? SplitLog{0, 0} : SplitLog();
      state(0, u, 1) = SplitLog();
    }
    __syncthreads();
    for (int64_t step = 0; step < sequence_.frames; ++step) {
      const int64_t frame = direction == 0 ? step : sequence_.frames - 1 - step;
      const SplitLog max = max_at(frame);
      const auto emission = [&](int label) {
        return SplitLog::of(widen(scores_[frame * plan_.scores.frame_stride + label])) / max;
      };
      for (int u = thread_index(); u <= labels; u += kThreads) {
        const SplitLog sum = into_blank(step, u);
        state(step + 1, u, 0) = sum * emission(plan_.blank);
        if (u == labels) break;
        const SplitLog before =
            state(step, u, 1) + (u > 0 && class_at(u) != class_at(u - 1) ? sum : state(step, u, 0));
        state(step + 1, u, 1) = before * emission(class_at(u));
        visit(frame * sequence_.positions() + place(u), before, state(step + 1, u, 1));
      }
      __syncthreads();
    }
    return into_blank(sequence_.frames, labels);
  }

  const CtcPlan<C>& plan_;
  const Sequence& sequence_;
  const T* scores_;
};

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
      const SplitLog exact = route.run();
      if (exact.is_zero()) {
        loss = INFINITY;
      } else {
        loss = plan.options.from_logits ? loss - exact.exact_value()
                                        : -(exact * route.all_shifts()).exact_value();
      }
    }
  }
  if (thread_index() != 0) return;
  sequence.loss = settled_loss<C>(plan.options, loss);
  plan.sequences[index] = sequence;
  if (plan.options.reduction == Reduction::none) {
    plan.loss[index * plan.loss_stride] = static_cast<C>(reported_loss(plan.options, sequence.loss));
  }
}

template <class C>
__global__ void __launch_bounds__(kThreads) reduce_losses(const __grid_constant__ CtcPlan<C> plan) {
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

template <class T>
void settle_losses(const Context& context, const CtcPlan<Compute<T>>& plan, const T* scores) {
  launch(context, "the CTC loss kernel", settle_loss<T>, {plan.scores.batch, kThreads, kReduceBytes}, plan,
         scores);
  if (plan.options.reduction == Reduction::none) return;
  launch(context, "the CTC reduction kernel", reduce_losses<Compute<T>>, {1, kThreads, kReduceBytes}, plan);
}

template void settle_losses(const Context&, const CtcPlan<float>&, const Float16*);
template void settle_losses(const Context&, const CtcPlan<float>&, const BFloat16*);
template void settle_losses(const Context&, const CtcPlan<float>&, const float*);
template void settle_losses(const Context&, const CtcPlan<double>&, const double*);

}  // namespace sternway::cuda
