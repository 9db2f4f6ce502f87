// CTC's Hessian-vector product, on the exact route's shares; rules/ctc/hvp.h has the method. The losses have
// been settled, so each sequence is known to have a path or not.
#include "cuda/ctc/exact_route.cuh"
#include "cuda/device/scratch_arrays.h"
#include "rules/ctc/hvp.h"

namespace sternway::cuda {
namespace {

template <class C>
struct HvpPlan {
  const C* scores;
  const C* vector;
  FrameLayout vectors;
  C* product;
  FrameLayout products;
  /// [batch, frames]: <p, v>
  double* row_means;
  /// These two are [positions, 2 turns].
  StateMeans* means;
  ExactFlow* tangent_flows;
  /// [exact checkpoints, positions]
  StateMeans* saved_means;
  /// By sequence, [a segment's frames, its positions]. On the way back, `into_label` becomes the label's
  /// posterior's.
  ArrivalShares* share_tangents;
};

/// Writes the softmax's part of one frame's product, or all of it where there is no path. One warp.
template <class C>
__global__ void __launch_bounds__(kWarp)
    write_row(const __grid_constant__ CtcPlan<C> plan, const __grid_constant__ HvpPlan<C> hvp) {
  const int64_t index = block_index() / plan.scores.frames;
  const int64_t frame = block_index() % plan.scores.frames;
  if (frame >= plan.scores.capacity(index)) return;
  const Sequence& sequence = plan.sequences[index];
  const int64_t classes = plan.scores.classes;
  C* const out = hvp.product + hvp.products.start(index) + frame * hvp.products.frame_stride;
  const bool is_invalid = frame < sequence.frames && sequence.loss != sequence.loss;
  double mean = 0;
  if (frame >= sequence.frames || !(fabs(sequence.loss) < INFINITY) || !plan.options.from_logits) {
    for (int64_t i = thread_index(); i < classes; i += kWarp) out[i] = is_invalid ? NAN : 0;
  } else {
    const C* const x = hvp.scores + plan.scores.start(index) + frame * plan.scores.frame_stride;
    const C* const v = hvp.vector + hvp.vectors.start(index) + frame * hvp.vectors.frame_stride;
    const auto largest = static_cast<C>(plan.norms[block_index()].max);
    double sum = 0;
    for (int64_t i = thread_index(); i < classes; i += kWarp) {
      out[i] = exp(x[i] - largest);
      sum += out[i];
      mean += double{out[i]} * v[i];
    }
    sum = reduce_lanes(sum, kWarp, Sum());
    mean = reduce_lanes(mean, kWarp, Sum()) / sum;
    for (int64_t i = thread_index(); i < classes; i += kWarp)
      out[i] *= static_cast<C>((v[i] - mean) * (sequence.scale / sum));
  }
  if (thread_index() == 0) hvp.row_means[block_index()] = mean;
}

template <class C>
class TangentRoute : ExactRoute<C> {
  using Base = ExactRoute<C>;
  using Base::class_at;
  using Base::frames_of;
  using Base::plan_;
  using Base::sequence_;
  using Base::skips;

 public:
  __device__ TangentRoute(const CtcPlan<C>& plan, const HvpPlan<C>& hvp, const Sequence& sequence)
      : Base(plan, sequence, hvp.scores), hvp_(hvp) {}

  /// Takes the tangents of the posteriors from the product, and returns the mean of all paths.
  __device__ double subtract_tangents() const {
    const int labels = sequence_.labels;
    const int64_t last = Base::own_segments() - 1;
    for (int u = thread_index(); u <= labels; u += kExactThreads) means(0, u) = {0, 0};
    Base::start_states();
    for (int64_t segment = 0; segment <= last; ++segment) {
      if (Base::has_checkpoint(segment)) save_checkpoint(segment);
      Base::walk_forward(segment);
      walk_means(segment);
    }
    const double of_last_label = Base::into_blank(sequence_.frames, labels).share;
    const MixedMean all = mix_means(means(sequence_.frames, labels).blank,
                                    means(sequence_.frames, larger(labels - 1, 0)).label, of_last_label);
    start_tangents(of_last_label, all.share_tangent);
    for (int64_t segment = last; segment >= 0; --segment) {
      if (segment < last) redo_shares(segment);
      walk_tangents_back(segment);
      subtract_segment(segment);
    }
    return all.mean;
  }

 private:
  __device__ int64_t turn_of(int64_t frame, int u) const {
    return (sequence_.first_position + u) * 2 + frame % 2;
  }
  __device__ StateMeans& means(int64_t frame, int u) const { return hvp_.means[turn_of(frame, u)]; }
  __device__ ArrivalShares& share_tangents(int64_t row, int u) const {
    return hvp_
        .share_tangents[sequence_.first_position * plan_.segments.frames + row * sequence_.positions() + u];
  }

  __device__ void save_checkpoint(int64_t segment) const {
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads)
      hvp_.saved_means[Base::checkpoint_index(segment, u)] = means(frames_of(segment).first, u);
    Base::save_states(segment);
  }

  /// Recomputes a segment's shares and their tangents from a checkpoint. The barrier in `restore_states` also
  /// publishes the means, and waits for the threads that still read the tangents of the segment after this
  /// one.
  __device__ void redo_shares(int64_t segment) const {
    const int64_t saved = Base::checkpoint_before(segment);
    for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads)
      means(frames_of(saved).first, u) = hvp_.saved_means[Base::checkpoint_index(saved, u)];
    Base::restore_states(saved);
    for (int64_t next = saved; next <= segment; ++next) {
      Base::walk_forward(next);
      walk_means(next);
    }
  }

  __device__ void walk_means(int64_t segment) const {
    const auto [first, end] = frames_of(segment);
    for (int64_t frame = first; frame < end; ++frame) {
      const C* const v = hvp_.vector + hvp_.vectors.start(block_index()) + frame * hvp_.vectors.frame_stride;
      for (int u = thread_index(); u <= sequence_.labels; u += kExactThreads) {
        StateMeans own = means(frame, u);
        share_tangents(frame - first, u) =
            advance_means(own, u > 0 ? means(frame, u - 1).label : 0, Base::shares_at(frame - first, u),
                          skips(u), v[plan_.blank], v[class_at(u)]);
        means(frame + 1, u) = own;
      }
      __syncthreads();
    }
  }

  /// Sets the posteriors after the last frame, and their tangents.
  __device__ void start_tangents(double of_last_label, double its_tangent) const {
    const int labels = sequence_.labels;
    for (int u = thread_index(); u <= labels; u += kExactThreads) {
      hvp_.tangent_flows[turn_of(sequence_.frames, u)] =
          u == labels ? ExactFlow{{-its_tangent, 0}, its_tangent} : ExactFlow{};
    }
    Base::start_flows(of_last_label);
  }

  __device__ void walk_tangents_back(int64_t segment) const {
    const int labels = sequence_.labels;
    ExactFlow* const flows = plan_.exact_flows;
    ExactFlow* const tangents = hvp_.tangent_flows;
    const auto [first, end] = frames_of(segment);
    for (int64_t frame = end - 1; frame >= first; --frame) {
      for (int u = thread_index(); u <= labels; u += kExactThreads) {
        const auto gathered = [&](const ExactFlow* from) {
          StatePosteriors own = from[turn_of(frame + 1, u)].own;
          if (u < labels) own.label += from[turn_of(frame + 1, u + 1)].to_left;
          return own;
        };
        const StatePosteriors now = gathered(flows);
        const StatePosteriors now_tangents = gathered(tangents);
        const ArrivalShares shares = Base::shares_at(frame - first, u);
        const int64_t at = turn_of(frame, u);
        flows[at].own = flow_back(now, shares, skips(u), flows[at].to_left);
        tangents[at].own = flow_tangents_back(now, shares, now_tangents, share_tangents(frame - first, u),
                                              skips(u), tangents[at].to_left);
        share_tangents(frame - first, u).into_label = now_tangents.label;
      }
      __syncthreads();
    }
  }

  /// A thread has a frame to itself, so the order of its sums is fixed.
  __device__ void subtract_segment(int64_t segment) const {
    const auto [first, end] = frames_of(segment);
    for (int64_t frame = first + thread_index(); frame < end; frame += kExactThreads) {
      C* const row = hvp_.product + hvp_.products.start(block_index()) + frame * hvp_.products.frame_stride;
      double of_labels = 0;
      for (int u = 0; u < sequence_.labels; ++u) {
        const double tangent = sequence_.scale * share_tangents(frame - first, u).into_label;
        row[class_at(u)] -= static_cast<C>(tangent);
        of_labels += tangent;
      }
      row[plan_.blank] += static_cast<C>(of_labels);
    }
  }

  const HvpPlan<C>& hvp_;
};

template <class C>
__global__ void __launch_bounds__(kExactThreads, 2)
    solve_sequence(const __grid_constant__ CtcPlan<C> plan, const __grid_constant__ HvpPlan<C> hvp) {
  const int64_t index = block_index();
  const Sequence sequence = plan.sequences[index];
  double slope = 0;
  for (int64_t frame = thread_index(); frame < sequence.frames; frame += kExactThreads)
    slope += hvp.row_means[index * plan.scores.frames + frame];
  slope = reduce_group(slope, kExactThreads, 0, 0.0, Sum());
  if (sequence.loss != sequence.loss) slope = NAN;
  if (fabs(sequence.loss) < INFINITY && sequence.frames > 0)
    slope -= TangentRoute<C>(plan, hvp, sequence).subtract_tangents();
  if (thread_index() != 0) return;
  // `reduce_losses` applies the reduction's own weight.
  if (plan.options.norm_by_times && sequence.frames > 0) slope /= static_cast<double>(sequence.frames);
  plan.sequences[index].loss = slope;
  if (plan.options.reduction == Reduction::none) plan.loss[index * plan.loss_stride] = static_cast<C>(slope);
}

}  // namespace

template <class C>
void multiply_by_hessian(const Context& context, Scratch& scratch, CtcPlan<C> plan, const View& scores,
                         const View& vector, const View& product) {
  const int64_t batch = plan.scores.batch;
  const int64_t frames = plan.scores.frames;
  HvpPlan<C> hvp{};
  hvp.scores = scores.data<const C>();
  hvp.vector = vector.data<const C>();
  hvp.product = product.data<C>();
  hvp.vectors = frame_layout_of(vector, plan.options.batch_first);
  hvp.products = frame_layout_of(product, plan.options.batch_first);
  hvp.vectors.splits = hvp.products.splits = plan.scores.splits;
  // The fast route has finished, so the frames can be cut afresh for what this one keeps.
  constexpr int64_t kCellBytes = 2 * sizeof(Weight<C>) + sizeof(ArrivalShares);
  constexpr int64_t kSavedBytes =
      (2 * sizeof(ExactWeight<C>) + sizeof(StateMeans)) / kSegmentsPerExactCheckpoint;
  const int64_t positions = plan.likely_labels + 1;
  const Segments segments = plan.segments =
      plan_segments(frames, positions * kCellBytes, positions * kSavedBytes);
  take_together(scratch, array(plan.label_states[0], plan.positions, segments.frames),
                array(plan.label_states[1], plan.positions, segments.frames),
                array(plan.exact_flows, plan.positions, 2),
                array(plan.exact_checkpoints, plan.positions, 2 * segments.exact_checkpoints()),
                array(hvp.row_means, batch, frames), array(hvp.means, plan.positions, 2),
                array(hvp.tangent_flows, plan.positions, 2),
                array(hvp.saved_means, plan.positions, segments.exact_checkpoints()),
                array(hvp.share_tangents, plan.positions, segments.frames));
  launch(context, "the CTC Hessian's row kernel", write_row<C>, {batch * frames, kWarp}, plan, hvp);
  launch(context, "the CTC Hessian's lattice kernel", solve_sequence<C>, {batch, kExactThreads, kReduceBytes},
         plan, hvp);
  reduce_losses(context, plan);
}

template void multiply_by_hessian(const Context&, Scratch&, CtcPlan<float>, const View&, const View&,
                                  const View&);
template void multiply_by_hessian(const Context&, Scratch&, CtcPlan<double>, const View&, const View&,
                                  const View&);

}  // namespace sternway::cuda
