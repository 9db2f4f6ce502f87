// The CTC kernels, which share a batch out among threads. `ctc_loss` and `ctc_loss_and_grad` give short
// sequences to groups.cpp and the rest to sequence.cpp, and `ctc_loss_grad` scales a gradient that was saved.
#include <tuple>

#include "base/interrupt.h"
#include "cpu/copy/copy.h"
#include "cpu/ctc/groups.h"
#include "cpu/ctc/loops/table.h"
#include "cpu/ctc/sequence.h"
#include "cpu/float_mode.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "rules/contiguous_rows.h"
#include "rules/ctc/recursion.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

/// A sequence's upstream gradient. A NaN loses its payload, which could upset the rounding to bfloat16.
template <class C>
C upstream_of(const View& view, int64_t index) {
  const C value = per_sequence<C>(view, index);
  return std::isnan(value) ? NAN : value;
}

template <class T>
int64_t nanoseconds_for(const CtcSequence<T>& sequence) {
  return nanoseconds_for_lattice(sequence.frames, sequence.label_count) +
         nanoseconds_for_rows(sequence.frames, sequence.classes);
}

/// The tasks that are left, longest first, so that threads finish together. Among equals, threads get
/// separate ranges of the batch, since neighbouring sequences share cache lines of a time-major gradient.
template <class T>
std::span<CtcTask<T>*> working_order(std::span<CtcTask<T>> tasks, int threads, Scratch& scratch) {
  auto* const order = scratch.take<CtcTask<T>*>(std::ssize(tasks));
  auto* end = order;
  for (CtcTask<T>& task : tasks)
    if (!task.solved) *end++ = &task;
  if (threads <= 1) return {order, end};
  const auto key = [&, range = ceil_div(std::ssize(tasks), threads)](const CtcTask<T>* task) {
    return std::tuple(-nanoseconds_for(task->sequence), (task - tasks.data()) % range, task);
  };
  std::sort(order, end, [&](const CtcTask<T>* a, const CtcTask<T>* b) { return key(a) < key(b); });
  return {order, end};
}

/// Whether a small batch ends sooner a sequence at a time, with all threads on the rows of each.
template <class T>
bool gains_from_sharing_rows(std::span<CtcTask<T>*> tasks, int threads) {
  if (std::ssize(tasks) >= threads) return false;
  int64_t longest = 0;
  int64_t shared = 0;
  for (const CtcTask<T>* task : tasks) {
    const CtcSequence<T>& sequence = task->sequence;
    longest = std::max(longest, nanoseconds_for(sequence));
    shared += nanoseconds_for_lattice(sequence.frames, sequence.label_count) + kInlineNanoseconds +
              nanoseconds_for_rows(sequence.frames, sequence.classes) / threads;
  }
  // Sharing moves data between the cores' caches, so the lead must be clear.
  return 5 * shared < 4 * longest;
}

/// Solves the tasks that no group has, one by one.
template <class T>
void solve_singly(std::span<CtcTask<T>> tasks, const CtcOptions& options, const Context& context) {
  Scratch scratch(context);
  const int threads = context.executor->concurrency();
  const std::span order = working_order(tasks, threads, scratch);
  if (order.empty()) return;
  Work work{.items = std::ssize(order), .flush_subnormals = true};
  const bool shares_rows = gains_from_sharing_rows(order, threads);
  for (CtcTask<T>* task : order) {
    if (shares_rows) task->sequence.row_threads = &context;
    work.nanoseconds_each += nanoseconds_for(task->sequence) / work.items;
    work.scratch_bytes = std::max(work.scratch_bytes, task->sequence.scratch_bytes(options));
  }
  if (shares_rows) work.nanoseconds_each = 0;  // keeps the sequences on this thread
  parallel_for(context, work, [&](int64_t item, std::byte* memory) {
    CtcTask<T>& task = *order[static_cast<std::size_t>(item)];
    task.loss = task.sequence.solve(options, memory);
    task.sequence.clear_padding();
  });
}

template <class T>
void write_losses(const View& loss, const CtcOptions& options, std::span<const CtcTask<T>> tasks) {
  using C = Compute<T>;
  double sum = 0;
  for (std::size_t index = 0; index < tasks.size(); ++index) {
    const double value = reported_loss(options, tasks[index].loss);
    if (options.reduction == Reduction::none)
      per_sequence<C>(loss, static_cast<int64_t>(index)) = static_cast<C>(value);
    sum += value * loss_weight(options, std::ssize(tasks), tasks[index].sequence.label_count);
  }
  if (options.reduction != Reduction::none) *loss.data<C>() = static_cast<C>(sum);
}

template <class T>
void solve_batch(const KernelCall& call, const View& scores, const View* grad) {
  const FloatModeScope mode(false);
  const auto& options = call.attributes.as<CtcOptions>();
  const FrameLayout frames = frame_layout_of(scores, options.batch_first);
  const FrameLayout grads = grad != nullptr ? frame_layout_of(*grad, options.batch_first) : FrameLayout();
  const Integers input_lengths = integers_of(call.inputs[2]);
  const TargetLayout targets = target_layout_of(call.inputs[1], call.inputs[3]);
  // Short rows have too many partial cache lines to gain from streaming.
  const bool streams = grad != nullptr && is_streamed(scores.numel() * int64_t{sizeof(T)}) &&
                       frames.classes * int64_t{sizeof(T)} >= 2048;
  const bool weighted = grad != nullptr && call.inputs[4].defined;

  Scratch scratch(call.context);
  const std::span tasks(scratch.take<CtcTask<T>>(frames.batch), static_cast<std::size_t>(frames.batch));
  for (int64_t index = 0, before = 0; index < frames.batch; before += targets.length(index++)) {
    const int64_t length = frames.length(index, input_lengths);
    const int64_t labels = targets.length(index);
    const int64_t next = std::min(index + 1, frames.batch - 1);
    const double upstream = weighted ? upstream_of<Compute<T>>(call.inputs[4], index) : 1;
    tasks[index].sequence = {.scores = scores.data<const T>() + frames.start(index),
                             .score_stride = frames.frame_stride,
                             .grad = grad != nullptr ? grad->data<T>() + grads.start(index) : nullptr,
                             .grad_stride = grads.frame_stride,
                             .to_next_scores = frames.start(next) - frames.start(index),
                             .to_next_grad = grads.start(next) - grads.start(index),
                             .frames = length,
                             .padded_frames = frames.capacity(index),
                             .classes = frames.classes,
                             .labels = targets.labels_of(index, before),
                             .label_count = labels,
                             .grad_scale = upstream * gradient_weight(options, frames.batch, length, labels),
                             .streams = streams};
    tasks[index].solved = false;
  }
  if constexpr (!std::is_same_v<T, double>) solve_in_groups(tasks, options, call.context);
  solve_singly(tasks, options, call.context);
  write_losses<T>(call.outputs[0], options, tasks);
}

void ctc_loss(const KernelCall& call) {
  with_contiguous_rows(call.context, call.inputs[0], call.outputs.size() > 1 ? &call.outputs[1] : nullptr,
                       [&](const View& scores, const View* grad) {
                         with_floating_type(scores.dtype,
                                            [&]<class T>() { solve_batch<T>(call, scores, grad); });
                       });
}

template <class T>
void scale_batch(const KernelCall& call, const View& saved, const View& grad) {
  using C = Compute<T>;
  const auto& options = call.attributes.as<CtcGradOptions>();
  const CtcLoops<T>& table = loops<CtcLoopSet>();
  const FrameLayout from = frame_layout_of(saved, options.batch_first);
  const FrameLayout to = frame_layout_of(grad, options.batch_first);
  const Integers lengths = integers_of(call.inputs[2]);
  Scratch scratch(call.context);
  auto* const sequences = scratch.take<typename ScaledRows<T>::Sequence>(from.batch);
  for (int64_t index = 0; index < from.batch; ++index) {
    const int64_t length = from.length(index, lengths);
    const C factor = upstream_of<C>(call.inputs[1], index);
    sequences[index] = {options.norm_by_times ? factor / static_cast<C>(length) : factor, length};
  }

  // A task takes one frame of every sequence if memory runs that way, and else all frames of one.
  const bool time_major =
      from.splits == nullptr && std::abs(from.sequence_stride) < std::abs(from.frame_stride);
  const bool streams = saved.data() != grad.data() && is_streamed(grad.numel() * int64_t{sizeof(T)});
  const int64_t tasks = time_major ? from.frames : from.batch;
  const Work work{.items = tasks,
                  .nanoseconds_each = nanoseconds_to_copy(grad.numel() / tasks * int64_t{sizeof(T)})};
  const int64_t rows_per_check = ceil_div(int64_t{1} << 20, from.classes);
  parallel_for(call.context, work, [&](int64_t item, std::byte* /*scratch*/) {
    const int64_t rows = time_major ? from.batch : from.capacity(item);
    for (int64_t row = 0; row < rows; row += rows_per_check) {
      if (row > 0) check_interrupt();
      const int64_t index = time_major ? row : item;
      const int64_t frame = time_major ? item : row;
      table.scale_rows({.source = saved.data<const T>() + from.start(index) + frame * from.frame_stride,
                        .source_stride = time_major ? from.sequence_stride : from.frame_stride,
                        .target = grad.data<T>() + to.start(index) + frame * to.frame_stride,
                        .target_stride = time_major ? to.sequence_stride : to.frame_stride,
                        .rows = std::min(rows_per_check, rows - row),
                        .classes = from.classes,
                        .sequence = sequences + index,
                        .frame = frame,
                        .across_sequences = time_major,
                        .streams = streams});
    }
  });
}

void ctc_loss_grad(const KernelCall& call) {
  with_contiguous_rows(
      call.context, call.inputs[0], &call.outputs[0], [&](const View& saved, const View* grad) {
        with_floating_type(saved.dtype, [&]<class T>() { scale_batch<T>(call, saved, *grad); });
      });
}

}  // namespace

void ctc_loss_hvp(const KernelCall& call);

void register_ctc(Registry& registry) {
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    registry.add_kernel("ctc_loss", Backend::cpu, layout, kFloatingDTypes, ctc_loss);
    registry.add_kernel("ctc_loss_and_grad", Backend::cpu, layout, kFloatingDTypes, ctc_loss);
    registry.add_kernel("ctc_loss_hvp", Backend::cpu, layout, kFloatingDTypes, ctc_loss_hvp);
    registry.add_kernel("ctc_loss_grad", Backend::cpu, layout, kFloatingDTypes, ctc_loss_grad);
  }
}

}  // namespace sternway::cpu
