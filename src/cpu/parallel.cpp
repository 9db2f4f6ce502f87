#include "cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "base/check.h"
#include "base/interrupt.h"
#include "cpu/float_mode.h"

namespace sternway::cpu {
namespace {

constexpr int64_t kStackScratchBytes = 32 << 10;

/// Enough claims to even out threads of unequal speed, few enough that each covers a long run of memory.
constexpr int64_t kClaimsPerThread = 16;

/// Ends an item on one thread after another thread has failed.
struct JobAbandoned {};

struct Job {
  const Work& work;
  ItemFunction function;
  const void* closure;
  int64_t scratch_stride;
  std::byte* heap_scratch = nullptr;
  int64_t items_per_claim = 1;
  /// The caller's; null if nothing can interrupt the call. Only the caller's thread may run its check.
  const InterruptScope* interrupts = InterruptScope::current();
  std::thread::id caller{};
  std::atomic<int64_t> next{0};
  std::atomic<int> threads_at_work{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  void run(int64_t begin, int64_t end, int64_t thread, InterruptMeter& meter) {
    alignas(64) std::byte stack_scratch[kStackScratchBytes];
    std::byte* const scratch =
        heap_scratch != nullptr ? heap_scratch + thread * scratch_stride : stack_scratch;
    const FloatModeScope mode(work.flush_subnormals);
    if (interrupts == nullptr) {
      for (int64_t item = begin; item < end; ++item) function(closure, item, scratch);
      return;
    }
    const InterruptScope scope([](void* job) { static_cast<Job*>(job)->check(); }, this);
    for (int64_t item = begin; item < end; ++item) {
      function(closure, item, scratch);
      meter.add(work.nanoseconds_each);
    }
  }

  void check() const {
    if (failed) throw JobAbandoned();
    if (std::this_thread::get_id() != caller) return;
    const FloatModeScope mode(false);  // the check may run the user's signal handlers
    interrupts->check();
  }

  /// Claims items until none is left.
  void serve(int64_t thread) noexcept {
    ++threads_at_work;
    InterruptMeter meter;
    keeping_failure([&] {
      for (int64_t begin = 0; !failed && (begin = next.fetch_add(items_per_claim)) < work.items;)
        run(begin, std::min(begin + items_per_claim, work.items), thread, meter);
    });
    --threads_at_work;
  }

  /// Keeps the caller checking for an interrupt until the other threads have finished, which it could not do
  /// from inside the executor. Its naps are short beside the time that it has already waited.
  void watch_others() noexcept {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    keeping_failure([&] {
      for (const Clock::time_point start = Clock::now(); threads_at_work > 0; check()) {
        const Clock::duration waited = Clock::now() - start;
        if (waited < 2ms) {
          std::this_thread::yield();
        } else {
          std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 5ms));
        }
      }
    });
  }

  template <class Step>
  void keeping_failure(const Step& step) noexcept {
    try {
      step();
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }

  static void task(void* shared, int64_t thread) {
    auto& job = *static_cast<Job*>(shared);
    if (!prepare_thread_to_throw()) return;  // the others take its share
    job.serve(thread);
    const bool claims_are_long =
        job.work.nanoseconds_each >= kNanosecondsPerInterruptCheck / job.items_per_claim;
    if (claims_are_long && job.interrupts != nullptr && std::this_thread::get_id() == job.caller)
      job.watch_others();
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
  Job job{work, function, closure, round_up(work.scratch_bytes, 64)};
  if (job.interrupts != nullptr) {
    job.caller = std::this_thread::get_id();
    job.check();  // a call may be many short jobs
  }
  // Taken here, since a host's allocator need not work on other threads.
  Scratch scratch(context);
  if (work.scratch_bytes > kStackScratchBytes) {
    job.heap_scratch = scratch.take<std::byte>(checked_size("scratch", threads, job.scratch_stride));
  }
  if (InterruptMeter meter; threads == 1) return job.run(0, work.items, 0, meter);

  job.items_per_claim = std::max<int64_t>(work.items / (threads * kClaimsPerThread), 1);
  context.executor->run(threads, Job::task, &job);
  job.serve(0);  // in case no thread had the memory to start
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace sternway::cpu
