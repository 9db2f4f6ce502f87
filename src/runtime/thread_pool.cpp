#include "runtime/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/environment.h"
#include "runtime/quotas.h"

namespace sternway {
namespace {

constexpr int kMostThreads = 4096;

// Long enough to catch the next operator of a training step, short enough to leave a host's own pool alone.
constexpr std::chrono::microseconds kSpinTime{50};

/// Spins for at most `kSpinTime`; returns whether `ready` came true.
template <class Condition>
bool spin_until(const Condition& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  return true;
}

/// A set of detached threads. Never destroyed, so nothing has to be joined at exit.
class Workers {
 public:
  /// False, with nothing run, if another job has the workers.
  bool try_run(int helpers, std::int64_t count, Executor::Task task, void* closure) {
    if (busy_.exchange(true)) return false;
    start_threads(helpers);
    task_ = task;
    closure_ = closure;
    count_ = count;
    next_ = 0;
    helpers_ = helpers;
    open_ = true;
    ++generation_;
    wake(job_posted_, sleepers_ > 0);

    drain();
    open_ = false;
    const auto all_left = [this] { return inside_ == 0; };
    if (!spin_until(all_left)) {
      std::unique_lock lock(mutex_);
      caller_asleep_ = true;
      job_left_.wait(lock, all_left);
      caller_asleep_ = false;
    }
    busy_ = false;
    return true;
  }

 private:
  void start_threads(int wanted) {
    try {
      for (; started_ < wanted; ++started_) std::thread([this, id = started_] { serve(id); }).detach();
    } catch (const std::exception&) {
      // The system has no more threads to give; those that exist take all the tasks.
    }
  }

  void wake(std::condition_variable& condition, bool anyone_asleep) {
    if (!anyone_asleep) return;
    { const std::lock_guard lock(mutex_); }  // a sleeper is now either waiting or yet to test its condition
    condition.notify_all();
  }

  void drain() {
    for (std::int64_t index = next_++; index < count_; index = next_++) task_(closure_, index);
  }

  [[noreturn]] void serve(int id) {
    for (std::uint64_t seen = 0;;) {
      const auto posted = [&] { return generation_ != seen; };
      if (id >= helpers_ || !spin_until(posted)) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        job_posted_.wait(lock, posted);
        --sleepers_;
      }
      seen = generation_;
      // The job's fields change only while it is closed and nobody is inside.
      ++inside_;
      if (open_ && id < helpers_) drain();
      if (--inside_ == 0) wake(job_left_, caller_asleep_);
    }
  }

  std::atomic<bool> busy_{false};
  int started_ = 0;

  Executor::Task task_ = nullptr;
  void* closure_ = nullptr;
  std::int64_t count_ = 0;
  std::atomic<std::int64_t> next_{0};
  std::atomic<int> helpers_{0};
  std::atomic<bool> open_{false};
  std::atomic<std::uint64_t> generation_{0};
  std::atomic<int> inside_{0};

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable job_left_;
  std::atomic<int> sleepers_{0};
  std::atomic<bool> caller_asleep_{false};
};

class ThreadPool final : public Executor {
 public:
  int concurrency() const override {
    if (threads_ == 0) {
      threads_ = static_cast<int>(integer_setting("STERNWAY_NUM_THREADS", usable_cores(), 1, kMostThreads));
    }
    return threads_;
  }

  void run(std::int64_t count, Task task, void* closure) override {
    const auto helpers = static_cast<int>(std::min<std::int64_t>(concurrency(), count)) - 1;
    if (helpers > 0 && workers_->try_run(helpers, count, task, closure)) return;
    for (std::int64_t index = 0; index < count; ++index) task(closure, index);
  }

  void resize(int threads) { threads_ = threads; }

  /// A child process has none of the parent's threads, and their locks may be in any state.
  void abandon_workers() { new (workers_) Workers; }

 private:
  mutable std::atomic<int> threads_{0};
  Workers* workers_ = new Workers;
};

ThreadPool& pool() {
  static ThreadPool* const instance = [] {
    static auto* const fresh = new ThreadPool;
    pthread_atfork(nullptr, nullptr, [] { fresh->abandon_workers(); });
    return fresh;
  }();
  return *instance;
}

}  // namespace

Executor& default_executor() { return pool(); }

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    fail("set_num_threads", "count is ", count, ", but it must be from 1 to ", kMostThreads);
  }
  pool().resize(count);
}

int get_num_threads() { return pool().concurrency(); }

}  // namespace sternway
