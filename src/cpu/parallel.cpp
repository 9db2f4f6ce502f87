#include "cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "base/check.h"
#include "cpu/float_mode.h"

namespace sternway::cpu {
namespace {

constexpr int64_t kStackScratchBytes = 32 << 10;

/// Enough claims to even out threads of unequal speed, few enough that each covers a long run of memory.
constexpr int64_t kClaimsPerThread = 16;

struct Job {
  const Work& work;
  ItemFunction function;
  const void* closure;
  int64_t items_per_claim;
  std::byte* heap_scratch;
  int64_t scratch_stride;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  void run(int64_t begin, int64_t end, int64_t thread) const {
    alignas(64) std::byte stack_scratch[kStackScratchBytes];
    std::byte* const scratch =
        heap_scratch != nullptr ? heap_scratch + thread * scratch_stride : stack_scratch;
    const FloatModeScope mode(work.flush_subnormals);
    for (int64_t item = begin; item < end; ++item) function(closure, item, scratch);
  }

  void serve(int64_t thread) noexcept {
    try {
      while (!failed) {
        const int64_t begin = next.fetch_add(items_per_claim);
        if (begin >= work.items) return;
        run(begin, std::min(begin + items_per_claim, work.items), thread);
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

int64_t threads_for(const Context& context, const Work& work) {
  int64_t total = 0;
  if (__builtin_mul_overflow(work.items, work.nanoseconds_each, &total)) total = INT64_MAX;
  if (work.items == 1 || total < kInlineNanoseconds) return 1;
  const int64_t available = std::max(context.executor->concurrency(), 1);
  return std::min({available, work.items, total / (kInlineNanoseconds / 2)});
}

}  // namespace

void run_items(const Context& context, const Work& work, ItemFunction function, const void* closure) {
  if (work.items <= 0) return;
  const int64_t threads = threads_for(context, work);
  Job job{work, function, closure, 1, nullptr, round_up(work.scratch_bytes, 64)};
  // Taken here, since a host's allocator need not work on other threads.
  Scratch scratch(context);
  if (work.scratch_bytes > kStackScratchBytes) {
    job.heap_scratch = scratch.take<std::byte>(checked_size("scratch", threads, job.scratch_stride));
  }
  if (threads == 1) return job.run(0, work.items, 0);

  job.items_per_claim = std::max<int64_t>(work.items / (threads * kClaimsPerThread), 1);
  context.executor->run(
      threads, [](void* shared, int64_t thread) { static_cast<Job*>(shared)->serve(thread); }, &job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace sternway::cpu
