// ctc_align: its checks, and a search for each sequence.
#include "sternway/align.h"

#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/host_memory.h"
#include "ops/sequence_checks.h"
#include "search/align/search.h"
#include "search/batch_scheduler.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

using search::align::Plan;
using search::align::Task;

constexpr std::string_view kOp = "ctc_align";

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

/// Makes an empty span for each label. The search reads the labels from these, so a `progress` that changes
/// the caller's targets cannot mislead it.
std::vector<std::vector<TokenSpan>> spans_for(const TargetLayout& targets, int64_t batch) {
  std::vector<std::vector<TokenSpan>> spans(batch);
  for (int64_t sequence = 0, before = 0; sequence < batch; before += targets.length(sequence++)) {
    const Integers labels = targets.labels_of(sequence, before);
    spans[sequence].resize(targets.length(sequence));
    for (int64_t i = 0; i < std::ssize(spans[sequence]); ++i) spans[sequence][i].token = labels[i];
  }
  return spans;
}

/// Searches every sequence. A worker's searches share memory, of the size that its first and largest needs.
void run_tasks(const std::vector<Task>& tasks, const std::function<void(double)>& progress) {
  const std::vector<Plan> plans(tasks.begin(), tasks.end());
  std::vector<int64_t> sizes;
  sizes.reserve(plans.size());
  double cells = 0;
  for (const Plan& plan : plans) {
    sizes.push_back(plan.bytes);
    cells += plan.work;
  }
  search::BatchScheduler scheduler(sizes);

  int64_t bytes = 64;
  for (const int64_t sequence : scheduler.first_sequences())
    bytes = checked_size(kOp, 1, sizes[sequence], bytes);
  Scratch scratch(current_context());
  auto* memory = scratch.take<std::byte>(bytes);
  std::vector<std::byte*> memory_of_worker;
  for (const int64_t sequence : scheduler.first_sequences()) {
    memory_of_worker.push_back(std::exchange(memory, memory + sizes[sequence]));
  }
  const auto search = [&](int64_t worker, int64_t sequence) {
    return find_path(tasks[sequence], plans[sequence], memory_of_worker[worker]);
  };
  scheduler.run(
      {.search = search, .nanoseconds = cells / search::align::kCellsPerNanosecond, .progress = progress});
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
  std::vector<Task> tasks;
  tasks.reserve(frames.batch);
  for (int64_t sequence = 0; sequence < frames.batch; ++sequence) {
    const int64_t length = frames.length(sequence, lengths);
    const int64_t start = length == 0 ? 0 : frames.start(sequence) * size_of(view.dtype);
    tasks.push_back({.frames = {.first = view.data() + start,
                                .count = length,
                                .classes = frames.classes,
                                .frame_stride = frames.frame_stride,
                                .class_stride = frames.class_stride},
                     .dtype = view.dtype,
                     .blank = blank,
                     .wildcard_penalty = options.wildcard_penalty,
                     .spans = result.spans_[sequence],
                     .path = {paths + sequence * frames.frames, static_cast<std::size_t>(frames.frames)},
                     .score = scores + sequence});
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
