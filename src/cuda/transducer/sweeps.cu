// Both sweeps of each lattice, by one block with a barrier after each diagonal, and the losses.
#include "cuda/device/reduce.cuh"
#include "cuda/transducer/plan.cuh"

namespace sternway::cuda {
namespace {

constexpr int kMostThreads = 256;

/// The forward sweep by the fast route, in double for every dtype. Each thread has its own.
template <class C>
class FastForward {
 public:
  __device__ FastForward(const NodeSweep<C>& sweep, Weight<double>* ring) : sweep_(sweep), ring_(ring) {}

  /// Does node (t, u), once all earlier diagonals are done.
  __device__ void visit(int64_t t, int64_t u) {
    const Topology& topology = *sweep_.topology;
    const C* const record = sweep_.record(t, u);
    const bool has_durations = topology.durations > 0;
    const double token_max = record[kTokenMax];
    const double sums = double{record[kTokenSum]} * (has_durations ? record[kDurationSum] : 1);
    is_sound_ = is_sound_ && sums > 0;
    const Weight<double> blank = factor(record[kBlankLogit] - token_max + sweep_.bonus(t, false));
    const Weight<double> label = factor(record[kLabelLogit] - token_max + sweep_.bonus(t, true));

    Weight<double> alpha = gather_alpha(t, u);
    alpha.mantissa /= sums;
    alpha = alpha.normalised();
    // Only a lattice for the exact route can pass this.
    alpha.exponent = smaller(alpha.exponent, -kStateFloor);
    for (int k = 0; k < topology.arc_count; ++k) {
      const Arc& arc = topology.arcs[k];
      Weight<double> carried = alpha * (arc.positions > 0 ? label : blank);
      if (has_durations)
        carried = carried * factor(double{record[kDurationLogits + arc.duration]} - record[kDurationMax]);
      if (sweep_.leaves(t, u, arc)) ring_[sweep_.ring_index(t + arc.frames, u + arc.positions, k)] = carried;
    }
  }

  /// Does the end. The whole block calls it, and all get the same answer.
  __device__ ForwardSummary finish() const {
    const Weight<double> total = gather_alpha(sweep_.frames, sweep_.positions - 1, thread_index() == 0);
    return {.mantissa = total.mantissa,
            .exponent = total.exponent,
            .lowest = -reduce_group(-lowest_, block_threads(), 0, 0.0, Max()),
            .highest = reduce_group(highest_, block_threads(), 1, 0.0, Max()),
            .is_sound = reduce_group(is_sound_ ? 0 : 1, block_threads(), 2, 0, Sum()) == 0};
  }

 private:
  /// e^x, noting what `ForwardSummary` says about x.
  __device__ Weight<double> factor(double x) {
    is_sound_ = is_sound_ && x < INFINITY;
    if (x > -INFINITY) lowest_ = fmin(lowest_, x);
    highest_ = fmax(highest_, x);
    const double power = fmin(fmax(x, -kFactorLimit), kFactorLimit) * kLog2E;
    const double whole = rint(power);
    return {exp2(power - whole), static_cast<int>(whole)};
  }

  /// Adds up what the arcs carry into (t, u), and notes their shares.
  __device__ Weight<double> gather_alpha(int64_t t, int64_t u, bool writes_shares = true) const {
    const Topology& topology = *sweep_.topology;
    const auto arriving = [&](int k) {
      return sweep_.enters(t, u, topology.arcs[k]) ? ring_[sweep_.ring_index(t, u, k)]
                                                   : Weight<double>::zero();
    };
    Weight<double> alpha = t + u == 0 ? Weight<double>::one() : Weight<double>::zero();
    for (int k = 0; k < topology.arc_count; ++k) alpha = alpha + arriving(k);
    if (sweep_.shares == nullptr || !writes_shares) return alpha;
    const double inverse = 1 / alpha.mantissa;
    for (int k = 0; k < topology.arc_count; ++k) {
      const Weight<double> part = arriving(k);
      sweep_.shares_into(t, u)[k] =
          part.mantissa * Weight<double>::power_of_two(part.exponent - alpha.exponent) * inverse;
    }
    return alpha;
  }

  const NodeSweep<C>& sweep_;
  Weight<double>* ring_;
  double lowest_ = 0;
  double highest_ = 0;
  bool is_sound_ = true;
};

/// Calls `visit(t, u)` for the nodes of a diagonal, and waits for all of them.
template <class C, class Visit>
__device__ void for_each_node(const NodeSweep<C>& sweep, int64_t diagonal, const Visit& visit) {
  for (int64_t u = sweep.first_position(diagonal) + thread_index(); u <= sweep.last_position(diagonal);
       u += block_threads())
    visit(diagonal - u, u);
  __syncthreads();
}

/// Returns the loss to thread 0, and leaves posteriors in the records if there is one to differentiate.
template <class C>
__device__ double solve(const TransducerPlan<C>& plan, const NodeSweep<C>& sweep) {
  const int64_t first_position = plan.first_position(block_index());
  FastForward<C> fast(sweep,
                      plan.fast_ring != nullptr
                          ? plan.fast_ring + first_position * plan.ring_per_position()
                          : reinterpret_cast<Weight<double>*>(block_memory<char>() + kSweepReduceBytes));
  for (int64_t diagonal = 0; diagonal < sweep.diagonals(); ++diagonal)
    for_each_node(sweep, diagonal, [&](int64_t t, int64_t u) { fast.visit(t, u); });
  const FastLoss result = fast_loss_of(fast.finish(), sweep.diagonals());

  double loss = result.loss;
  if (result.needs_exact_route) {
    const ExactForward<C> exact(
        sweep, plan.exact_weights + first_position * ExactForward<C>::weights_per_position(plan.topology));
    for (int64_t diagonal = 0; diagonal < sweep.diagonals(); ++diagonal)
      for_each_node(sweep, diagonal, [&](int64_t t, int64_t u) { exact.visit(t, u); });
    if (thread_index() == 0) loss = exact.finish();
  }
  if (sweep.shares == nullptr || !(result.needs_exact_route || result.loss < INFINITY)) return loss;
  __syncthreads();
  for (int64_t diagonal = sweep.diagonals() - 1; diagonal >= 0; --diagonal)
    for_each_node(sweep, diagonal, [&](int64_t t, int64_t u) { sweep.flow_back(t, u); });
  return loss;
}

template <class C>
__global__ void __launch_bounds__(kMostThreads, 1)
    solve_lattice(const __grid_constant__ TransducerPlan<C> plan) {
  const int64_t index = block_index();
  TransducerSequence& sequence = plan.sequences[index];
  double loss = NAN;
  if (sequence.is_valid)
    loss = sequence.frames == 0 ? loss_without_frames(sequence.labels) : solve(plan, plan.sweep_of(index));
  if (thread_index() != 0) return;
  sequence.loss = plan.settings.template settled<C>(loss);
  if (plan.settings.reduction == Reduction::none)
    plan.loss[index * plan.loss_stride] = static_cast<C>(plan.settings.reported(sequence.loss));
}

template <class C>
__global__ void __launch_bounds__(kMostThreads)
    reduce_losses(const __grid_constant__ TransducerPlan<C> plan) {
  double sum = 0;
  for (int64_t index = thread_index(); index < plan.logits.batch; index += kMostThreads)
    sum += plan.settings.reported(plan.sequences[index].loss) * plan.settings.weight;
  sum = reduce_group(sum, kMostThreads, 0, 0.0, Sum());
  if (thread_index() == 0) *plan.loss = static_cast<C>(sum);
}

}  // namespace

template <class C>
void solve_lattices(const Context& context, const TransducerPlan<C>& plan) {
  const int64_t ring = plan.fast_ring != nullptr ? 0 : plan.most_positions * plan.ring_per_position();
  const Grid grid{.blocks = plan.logits.batch,
                  .threads = smaller<int64_t>(round_up(plan.most_positions, kWarp), kMostThreads),
                  .shared_bytes = kSweepReduceBytes + ring * int64_t{sizeof(Weight<double>)}};
  launch(context, "the transducer's lattice kernel", solve_lattice<C>, grid, plan);
  if (plan.settings.reduction != Reduction::none)
    launch(context, "the transducer's reduction kernel", reduce_losses<C>, {1, kMostThreads, kReduceBytes},
           plan);
}

template void solve_lattices(const Context&, const TransducerPlan<float>&);
template void solve_lattices(const Context&, const TransducerPlan<double>&);

}  // namespace sternway::cuda
