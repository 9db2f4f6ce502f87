#include "cuda/device/host_arguments.h"
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;

template <class C>
struct Plan {
  FrameLayout layout;
  Integers lengths;
  CtcGradOptions options;
  const C* loss_grad;
  int64_t loss_grad_stride;
  int64_t count;
  Divisor classes;
  /// The extent of axis 1 of a padded gradient.
  Divisor middle;
  bool in_place;
};

template <class C>
struct Factor {
  C value;
  bool live;
};

template <class C>
__device__ Factor<C> factor_of_row(const Plan<C>& plan, int64_t row) {
  int64_t sequence = 0;
  int64_t frame = 0;
  if (plan.layout.splits != nullptr) {
    for (int64_t end = plan.layout.batch; end - sequence > 1;) {
      const int64_t middle = (sequence + end) / 2;
      (plan.layout.splits[middle] <= row ? sequence : end) = middle;
    }
  } else {
    const auto [major, minor] = plan.middle.divide(row);
    sequence = plan.options.batch_first ? major : minor;
    frame = plan.options.batch_first ? minor : major;
  }
  const int64_t length = plan.layout.length(sequence, plan.lengths);
  if (length < 0 || length > plan.layout.frames) return {NAN, true};
  const C value = plan.loss_grad[sequence * plan.loss_grad_stride];
  return {plan.options.norm_by_times ? value / static_cast<C>(length) : value, frame < length};
}

/// A packet of N elements lies in at most two frames. The block first finds the factor of each frame that it
/// touches.
template <class T, int N>
__global__ void __launch_bounds__(kThreads)
    scale_frames(const __grid_constant__ Plan<Compute<T>> plan, const T* saved, T* grad) {
  using C = Compute<T>;
  const int64_t origin = block_index() * (kThreads * kPerThread * N);
  const auto count = static_cast<int>(smaller<int64_t>(plan.count - origin, kThreads * kPerThread * N));
  const auto first_of = [](int p) { return (p * kThreads + thread_index()) * N; };
  saved += origin;
  Packet<T, N> packets[kPerThread] = {};
  // Out of place the loads need not wait for the factors.
#pragma unroll
  for (int p = 0; p < kPerThread; ++p) {
    if (!plan.in_place) packets[p] = load_packet<N>(saved, first_of(p), count, T{});
  }

  Factor<C>* const factors = block_memory<Factor<C>>();
  const auto [first_row, first_column] = plan.classes.divide(origin);
  const auto rows = static_cast<int>(plan.classes.divide(first_column + count - 1).quotient) + 1;
  bool changes = !plan.in_place;
  for (int row = thread_index(); row < rows; row += kThreads) {
    factors[row] = factor_of_row(plan, first_row + row);
    changes = changes || !factors[row].live || factors[row].value != 1;
  }
  if (__syncthreads_or(changes ? 1 : 0) == 0) return;

#pragma unroll
  for (int p = 0; p < kPerThread; ++p) {
    if (plan.in_place) packets[p] = load_packet<N>(saved, first_of(p), count, T{});
  }
#pragma unroll
  for (int p = 0; p < kPerThread; ++p) {
    if (first_of(p) >= count) break;
    const auto [row, column] = plan.classes.divide(first_column + first_of(p));
    const auto in_first = static_cast<int>(smaller<int64_t>(plan.classes.value - column, N));
    const Factor<C> first = factors[row];
    const Factor<C> second = factors[smaller(static_cast<int>(row) + 1, rows - 1)];
    const unsigned from_first = (1U << in_first) - 1;
    const unsigned live = (first.live ? from_first : 0) | (second.live ? ~from_first : 0);
    C values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      // A zero stays zero under an infinite or NaN factor too.
      const C value = widen(packets[p].at[i]);
      values[i] =
          (live >> i & 1) != 0 && value != 0 ? value * (i < in_first ? first.value : second.value) : 0;
    }
    store_packet(grad + origin, first_of(p), count, narrow_all<T>(values));
  }
}

template <class T>
void scale(const KernelCall& call, const View& saved, const View& grad) {
  using C = Compute<T>;
  const auto& options = call.attributes.as<CtcGradOptions>();
  const View& loss_grad = call.inputs[1];
  const FrameLayout layout = frame_layout_of(saved, options.batch_first);
  Plan<C> plan{layout,
               integers_of(call.inputs[2]),
               options,
               loss_grad.data<const C>(),
               loss_grad.rank() == 0 ? 0 : loss_grad.strides[0],
               saved.numel(),
               Divisor(layout.classes),
               Divisor(saved.shape[1]),
               saved.data() == grad.data()};
  Scratch scratch(call.context);
  HostArguments on_host;
  on_host.add_splits(plan.layout.splits, layout.batch);
  on_host.add_lengths(plan.lengths, call.inputs[2]);
  on_host.upload(call.context, scratch);

  constexpr int kN = kPerPacket<T>;
  const bool packets = layout.classes >= kN;
  const int64_t per_block = kThreads * kPerThread * (packets ? kN : 1);
  launch(call.context, "the CTC scaling kernel", packets ? scale_frames<T, kN> : scale_frames<T, 1>,
         {ceil_div(plan.count, per_block), kThreads,
          (per_block / layout.classes + 2) * int64_t{sizeof(Factor<C>)}},
         plan, saved.data<const T>(), grad.data<T>());
}

}  // namespace

void ctc_loss_grad(const KernelCall& call) {
  Scratch scratch(call.context);
  const View saved = packed(call.context, scratch, call.inputs[0]);
  write_packed(call.context, call.outputs[0], [&](const View& grad) {
    with_floating_type(grad.dtype, [&]<class T>() { scale<T>(call, saved, grad); });
  });
}

}  // namespace sternway::cuda
