// ctc_align: its checks, and the sharing of a batch among threads.
#include "sternway/align.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "cpu/parallel.h"
#include "decode/align_search.h"
#include "ops/ctc_checks.h"
#include "ops/host_memory.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

using decode::AlignPlan;
using decode::AlignSearch;
using decode::AlignTask;

constexpr std::string_view kOp = "ctc_align";

constexpr double kCellsPerNanosecond = 4;

/// What a thread does between two reports of progress.
constexpr int64_t kCellsPerRound = int64_t{1} << 27;

void check_kinds(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                 const Tensor& target_lengths) {
  check_host_scores(kOp, log_probs);
  if (!targets.defined()) fail(kOp, "targets is undefined, but is required");
  check_on_cpu(kOp, "targets", targets);
  check_on_cpu(kOp, "input_lengths", input_lengths);
  check_on_cpu(kOp, "target_lengths", target_lengths);
}

void check_wildcard(const AlignOptions& options, int64_t classes) {
  if (options.wildcard && *options.wildcard >= 0 && *options.wildcard < classes) {
    fail(kOp, "wildcard is ", *options.wildcard, ", but log_probs has ", classes,
         " classes; it must be outside [0, ", classes, ")");
  }
  if (options.wildcard == -1)
    fail(kOp, "wildcard is -1, which marks padding in the paths; choose another id, such as ", classes);
  if (std::isnan(options.wildcard_penalty) || options.wildcard_penalty < 0) {
    fail(kOp, "wildcard_penalty is ", options.wildcard_penalty, ", but must be at least 0");
  }
}

/// The search reads the labels from these, so a `progress` that changes the caller's cannot mislead it.
std::vector<std::vector<TokenSpan>> spans_for(const TargetLayout& targets, int64_t batch) {
  std::vector<std::vector<TokenSpan>> spans(batch);
  for (int64_t sequence = 0, before = 0; sequence < batch; before += targets.length(sequence++)) {
    const Integers labels = targets.labels_of(sequence, before);
    spans[sequence].resize(targets.length(sequence));
    for (int64_t i = 0; i < std::ssize(spans[sequence]); ++i) spans[sequence][i].token = labels[i];
  }
  return spans;
}

/// One thread's share of the batch: a search at a time, in the same memory.
struct alignas(64) Worker {
  std::byte* memory = nullptr;
  /// Its sequence's place in the order of the batch.
  int64_t rank = 0;
  std::optional<AlignSearch> search;
  /// The planned work of the searches that it has finished.
  double work_done = 0;
};

// The threads work in rounds and all return between them. That is the only way to have the calling thread
// report progress on time, since an executor may leave it idle, or not use it at all.
void run_tasks(const std::vector<AlignTask>& tasks, const std::function<void(double)>& progress) {
  const std::vector<AlignPlan> plans(tasks.begin(), tasks.end());
  const int64_t count = std::ssize(tasks);
  // The largest first: that evens out the threads, and a worker's later searches fit where its first one did.
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int64_t sequence) { return plans[sequence].bytes; });
  double work = 1;
  for (const AlignPlan& plan : plans) work += plan.work;

  const Context context = current_context();
  std::vector<Worker> workers(std::min<int64_t>(std::max(context.executor->concurrency(), 1), count));
  int64_t bytes = 64;
  for (int64_t rank = 0; rank < std::ssize(workers); ++rank) {
    bytes = checked_size(kOp, 1, plans[order[rank]].bytes, bytes);
  }
  Scratch scratch(context);
  auto* memory = scratch.take<std::byte>(bytes);
  for (int64_t rank = 0; rank < std::ssize(workers); ++rank) {
    workers[rank].memory = memory;
    workers[rank].rank = rank;
    memory += plans[order[rank]].bytes;
  }

  std::atomic<int64_t> next_rank = std::ssize(workers);
  const auto work_a_round = [&](int64_t index, std::byte* /*scratch*/) {
    Worker& worker = workers[index];
    int64_t cells = 0;
    while (worker.rank < count && cells < kCellsPerRound) {
      const int64_t sequence = order[worker.rank];
      if (!worker.search) worker.search.emplace(tasks[sequence], plans[sequence], worker.memory);
      cells += worker.search->step() + 1;
      if (!worker.search->done()) continue;
      worker.work_done += worker.search->progress();
      worker.search.reset();
      worker.rank = next_rank++;
    }
  };
  const double cells_each = std::min<double>(work / static_cast<double>(workers.size()), kCellsPerRound);
  const cpu::Work round{std::ssize(workers), static_cast<int64_t>(cells_each / kCellsPerNanosecond) + 1};
  while (true) {
    cpu::parallel_for(context, round, work_a_round);
    if (std::ranges::all_of(workers, [&](const Worker& worker) { return worker.rank >= count; })) return;
    double work_done = 0;
    for (const Worker& worker : workers) {
      work_done += worker.work_done + (worker.search ? worker.search->progress() : 0);
    }
    if (progress) progress(std::min(work_done / work, 0.999));  // `work` is an estimate
  }
}

}  // namespace

std::span<const TokenSpan> Alignment::spans(int64_t sequence) const {
  const int64_t batch = std::ssize(spans_);
  if (sequence < -batch || sequence >= batch) {
    fail("Alignment.spans", "sequence is ", sequence, ", but the batch has ", batch, "; it must be in [",
         -batch, ", ", batch, ")");
  }
  return spans_[sequence < 0 ? sequence + batch : sequence];
}

Alignment ctc_align(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                    const Tensor& target_lengths, const AlignOptions& options) try {
  check_kinds(log_probs, targets, input_lengths, target_lengths);
  const FrameLayout frames = checked_frames(kOp, "log_probs", log_probs, input_lengths, options.batch_first);
  const int64_t blank = checked_blank(kOp, "log_probs", frames.classes, options.blank);
  check_wildcard(options, frames.classes);
  check_targets(kOp, targets, target_lengths, frames.batch,
                {"log_probs", frames.classes, blank, options.wildcard});

  Alignment result;
  result.paths = Tensor::empty({frames.batch, frames.frames}, DType::int64);
  result.scores = Tensor::empty({frames.batch}, DType::float64);
  result.spans_ = spans_for(
      target_layout_of(detail::kernel_view(targets), detail::kernel_view(target_lengths)), frames.batch);

  const View& view = log_probs.view();
  const Integers lengths = integers_of(detail::kernel_view(input_lengths));
  auto* const paths = result.paths.data<int64_t>();
  auto* const scores = result.scores.data<double>();
  std::vector<AlignTask> tasks;
  tasks.reserve(frames.batch);
  for (int64_t sequence = 0; sequence < frames.batch; ++sequence) {
    const int64_t length = frames.length(sequence, lengths);
    const int64_t start = length == 0 ? 0 : frames.start(sequence) * size_of(view.dtype);
    tasks.push_back({{view.data() + start, length, frames.classes, frames.frame_stride, frames.class_stride},
                     view.dtype,
                     blank,
                     options.wildcard_penalty,
                     result.spans_[sequence],
                     {paths + sequence * frames.frames, static_cast<std::size_t>(frames.frames)},
                     scores + sequence});
  }
  if (!tasks.empty()) run_tasks(tasks, options.progress);

  for (int64_t sequence = 0; sequence < frames.batch; ++sequence) {
    if (!std::isfinite(scores[sequence])) result.spans_[sequence].clear();
  }
  if (options.progress) options.progress(1);
  return result;
} catch (...) {
  rethrow_naming_memory(kOp);
}

}  // namespace sternway
