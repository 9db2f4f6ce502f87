// The two passes over the rows of logits. A `group` of lanes, at most a warp, shares each row.
#include "cuda/softmax/slice_fragments.cuh"
#include "cuda/transducer/plan.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 128;
/// The packets that a thread has under way.
constexpr int kPackets = 4;
/// The blocks of `write_row` that must fit on a multiprocessor, which limits its registers.
template <class T>
constexpr int kWritingBlocks = sizeof(T) == 8 ? 4 : 6;

/// The row of this thread's group.
template <class C>
struct Row {
  __device__ Row(const TransducerPlan<C>& plan, int group) : member(thread_index() % group) {
    const int64_t number = block_index() * (kThreads / group) + thread_index() / group;
    exists = number < plan.rows;
    if (!exists) return;
    index = plan.logits.sequence_of(number);
    const TransducerSequence& sequence = plan.sequences[index];
    const NodeGrid grid = plan.logits.grid_of(index, sequence.labels);
    const int64_t within = number - plan.logits.first_row(index);
    frame = within / grid.positions;
    position = within - frame * grid.positions;
    offset = grid.offset(frame, position);
    is_node = frame < sequence.frames && position <= sequence.labels;
    if (!is_node || !sequence.is_valid) return;
    record = plan.sweep_of(index).record(frame, position);
    if (position < sequence.labels)
      label = static_cast<int>(plan.targets.labels_of(index, sequence.labels_before)[position]);
  }

  int member;
  /// The last block may have groups to spare.
  bool exists;
  bool is_node = false;
  int64_t index = 0;
  int64_t frame = 0;
  int64_t position = 0;
  /// Of its logits.
  int64_t offset = 0;
  /// Null for padding, and in a sequence that is not valid.
  C* record = nullptr;
  /// -1 at the last position.
  int label = -1;
};

/// Stores the maximum of `count` logits and the sum of exp(logit - maximum), if `place` is not null. The
/// whole warp must call it.
template <class T>
__device__ void measure_softmax(const T* logits, int64_t count, int member, int group, Compute<T>* place) {
  using Rule = Softmax<T>;
  const RowStream<Rule> stream{logits, nullptr, place != nullptr ? count : 0, member, group, 0};
  const Totals<Compute<T>> totals = merged_over_group<Rule>(stream.totals(), group);
  if (place == nullptr || member != 0) return;
  place[0] = totals.shift();
  place[1] = totals.max == Compute<T>{INFINITY} ? NAN : totals.sum;
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    measure_row(const __grid_constant__ TransducerPlan<Compute<T>> plan, const T* __restrict__ all_logits,
                int group) {
  using C = Compute<T>;
  const Row<C> row(plan, group);
  const T* const logits = all_logits + row.offset;
  const int64_t classes = plan.settings.classes;
  const int durations = plan.topology.durations;
  C* const record = row.record;
  if (plan.settings.from_logits) {
    measure_softmax(logits, classes, row.member, group, record != nullptr ? record + kTokenMax : nullptr);
    if (durations > 0)
      measure_softmax(logits + classes, durations, row.member, group,
                      record != nullptr ? record + kDurationMax : nullptr);
  }
  if (record == nullptr) return;
  for (int d = row.member; d < durations; d += group)
    record[kDurationLogits + d] = widen(logits[classes + d]);
  if (row.member != 0) return;
  record[kBlankLogit] = widen(logits[plan.settings.blank]);
  record[kLabelLogit] = row.label < 0 ? -C{INFINITY} : widen(logits[row.label]);
  if (plan.settings.from_logits) return;
  record[kTokenMax] = 0;
  record[kTokenSum] = 1;
  if (durations == 0) return;
  record[kDurationMax] = 0;
  record[kDurationSum] = 1;
}

template <class T>
__device__ void fill_row(T* grad, int64_t count, Compute<T> value, int member, int group) {
  constexpr int kN = kPerPacket<T>;
  Packet<T> packet;
#pragma unroll
  for (int i = 0; i < kN; ++i) packet.at[i] = narrow<T>(value);
  for (int64_t at = member * kN - phase_of(grad); at < count; at += group * kN)
    store_packet(grad, at, count, packet);
}

/// With b and e the posteriors of a node's blank and label arcs, the gradient by token logit v is
/// (b + e) softmax(v), less b at the blank and e at the label. A thread writes only what it has read itself,
/// so `grad` may be `logits`.
template <class T, class C>
__device__ void write_tokens(const LossSettings& settings, const Row<C>& row, int group, C scale,
                             const T* logits, T* grad) {
  constexpr int kN = kPerPacket<T>;
  const C blank = row.record[kBlankPosterior];
  const C label = row.record[kLabelPosterior] * static_cast<C>(settings.label_emphasis);
  const Mapping<C> softmax{row.record[kTokenMax], (blank + label) / row.record[kTokenSum]};
  const auto limit = static_cast<C>(settings.clamp);
  const int64_t step = group * kN;
  Fragment<Softmax<T>, kPackets, kN> fragment;
#pragma unroll 1
  for (int64_t first = row.member * kN - phase_of(grad); first < settings.classes; first += kPackets * step) {
    fragment.load(logits, logits, first, step, settings.from_logits ? settings.classes : 0);
#pragma unroll
    for (int p = 0; p < kPackets; ++p) {
      const int64_t at = first + p * step;
      const auto blank_element = static_cast<int>(settings.blank - at);
      const auto label_element = static_cast<int>(row.label - at);
      C values[kN];
#pragma unroll
      for (int i = 0; i < kN; ++i) {
        C value = Softmax<T>::result(widen(fragment.a[p].at[i]), 0, softmax);
        value -= i == blank_element ? blank : i == label_element ? label : 0;
        values[i] = fmin(fmax(value, -limit), limit) * scale;
      }
      store_packet(grad, at, settings.classes, narrow_all<T>(values));
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads, kWritingBlocks<T>)
    write_row(const __grid_constant__ TransducerPlan<Compute<T>> plan, const T* all_logits, T* all_grads,
              int group) {
  using C = Compute<T>;
  const Row<C> row(plan, group);
  if (!row.exists) return;
  const TransducerSequence& sequence = plan.sequences[row.index];
  T* const grad = all_grads + plan.grads.grid_of(row.index, sequence.labels).offset(row.frame, row.position);
  if (row.is_node && sequence.loss != sequence.loss)
    return fill_row(grad, plan.logits.width, C{NAN}, row.member, group);
  // Far from the likely paths a posterior underflows, and the logits need not be read.
  const C posterior = row.is_node && sequence.loss != INFINITY
                          ? row.record[kBlankPosterior] + row.record[kLabelPosterior]
                          : 0;
  if (posterior == 0) return fill_row(grad, plan.logits.width, C{0}, row.member, group);

  const T* const logits = all_logits + row.offset;
  const auto scale = static_cast<C>(sequence.scale);
  write_tokens(plan.settings, row, group, scale, logits, grad);
  for (int d = row.member; d < plan.topology.durations; d += group) {
    const int64_t at = plan.settings.classes + d;
    const Mapping<C> softmax{row.record[kDurationMax], posterior / row.record[kDurationSum]};
    const C expected = plan.settings.from_logits ? Softmax<T>::result(widen(logits[at]), 0, softmax) : 0;
    grad[at] = narrow<T>((expected - row.record[kDurationPosteriors + d]) * scale);
  }
}

/// The fewest lanes, but at least four, that take a row in one turn; at most a warp.
template <class T>
int group_for(int64_t classes) {
  int group = 4;
  while (group < kWarp && group * kPackets * kPerPacket<T> < classes) group *= 2;
  return group;
}

}  // namespace

template <class T>
void measure_rows(const Context& context, const TransducerPlan<Compute<T>>& plan, const T* logits) {
  const int group = group_for<T>(plan.settings.classes);
  launch(context, "the transducer's row kernel", measure_row<T>,
         {ceil_div(plan.rows, kThreads / group), kThreads}, plan, logits, group);
}

template <class T>
void write_rows(const Context& context, const TransducerPlan<Compute<T>>& plan, const T* logits, T* grad) {
  const int group = group_for<T>(plan.settings.classes);
  launch(context, "the transducer's gradient kernel", write_row<T>,
         {ceil_div(plan.rows, kThreads / group), kThreads}, plan, logits, grad, group);
}

template void measure_rows(const Context&, const TransducerPlan<float>&, const Float16*);
template void measure_rows(const Context&, const TransducerPlan<float>&, const BFloat16*);
template void measure_rows(const Context&, const TransducerPlan<float>&, const float*);
template void measure_rows(const Context&, const TransducerPlan<double>&, const double*);
template void write_rows(const Context&, const TransducerPlan<float>&, const Float16*, Float16*);
template void write_rows(const Context&, const TransducerPlan<float>&, const BFloat16*, BFloat16*);
template void write_rows(const Context&, const TransducerPlan<float>&, const float*, float*);
template void write_rows(const Context&, const TransducerPlan<double>&, const double*, double*);

}  // namespace sternway::cuda
