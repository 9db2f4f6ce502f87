#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <vector>

#include "cpu/parallel.h"

namespace sternway::search {

/// Rough times in nanoseconds, on the scale of the estimate for the whole batch.
struct Step {
  double spent = 0;
  /// Its share of that estimate, which includes any work that it saved.
  double progress = 0;
};

/// One thread's share of a batch: a sequence at a time, in short steps.
class alignas(64) Worker {
 public:
  virtual ~Worker() = default;

  virtual void start(int64_t sequence) = 0;
  /// Called at least once for each sequence, and then until it is done.
  virtual Step step() = 0;
  virtual bool done() const = 0;
};

/// Shares the sequences of a batch among the threads of the current context.
///
/// They work in rounds and all return between them. That is the only way to have the calling thread report
/// progress on time, since an executor may leave it idle, or not use it at all.
class BatchScheduler {
 public:
  /// The largest sequences go first, which evens out the threads.
  explicit BatchScheduler(std::span<const int64_t> sizes)
      : order_(sizes.size()),
        threads_(std::min<int64_t>(std::max(context_.executor->concurrency(), 1), std::ssize(sizes))) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, std::greater(), [&](int64_t sequence) { return sizes[sequence]; });
  }

  /// The sequence that each worker starts with. It gets no larger one later.
  std::span<const int64_t> first_sequences() const { return std::span(order_).first(threads_); }

  struct Job {
    /// Called on the calling thread, for each of `first_sequences`.
    std::function<std::unique_ptr<Worker>(int64_t sequence)> make_worker;
    /// An estimate for the whole batch.
    double nanoseconds;
    /// Gets rising fractions below 1, unless it is empty.
    const std::function<void(double)>& progress;
    bool flush_subnormals = false;
  };

  void run(const Job& job) {
    if (threads_ == 0) return;
    std::vector<Share> shares(threads_);
    for (int64_t i = 0; i < threads_; ++i) shares[i] = {.worker = job.make_worker(order_[i]), .rank = i};
    next_rank_ = threads_;
    const double nanoseconds_each =
        std::min(job.nanoseconds / static_cast<double>(threads_), kRoundNanoseconds);
    const cpu::Work round{.items = threads_,
                          .nanoseconds_each = static_cast<int64_t>(nanoseconds_each) + 1,
                          .flush_subnormals = job.flush_subnormals};
    while (true) {
      const Clock::time_point start = Clock::now();
      cpu::parallel_for(context_, round, [&](int64_t i, std::byte* /*scratch*/) { work(shares[i], start); });
      if (std::ranges::none_of(shares, [&](const Share& share) { return has_work(share); })) return;
      double done = 0;
      for (const Share& share : shares) done += share.progress;
      if (job.progress) job.progress(done / (std::max(job.nanoseconds, done) + 1));
    }
  }

  /// The work between two looks at the clock, unless one step takes longer.
  static constexpr double kLookNanoseconds = 100e3;

 private:
  using Clock = std::chrono::steady_clock;

  /// A round ends after this by the clock or by the estimates, so that a fast machine reports as often.
  static constexpr double kRoundNanoseconds = 35e6;
  /// What a step costs even if it has no frames.
  static constexpr double kStepNanoseconds = 10;

  struct alignas(64) Share {
    std::unique_ptr<Worker> worker;
    /// Its sequence's place in the order.
    int64_t rank = 0;
    bool started = false;
    double progress = 0;
  };

  bool has_work(const Share& share) const { return share.rank < std::ssize(order_); }

  void work(Share& share, Clock::time_point start) {
    Worker& worker = *share.worker;
    double next_look = kLookNanoseconds;
    for (double spent = 0; has_work(share) && spent < kRoundNanoseconds; spent += kStepNanoseconds) {
      if (spent >= next_look) {
        if (Clock::now() - start >= std::chrono::duration<double, std::nano>(kRoundNanoseconds)) return;
        next_look = spent + kLookNanoseconds;
      }
      if (!share.started) worker.start(order_[share.rank]);
      share.started = true;
      const Step step = worker.step();
      spent += step.spent;
      share.progress += step.progress;
      if (worker.done()) {
        share.started = false;
        share.rank = next_rank_++;
      }
    }
  }

  Context context_ = current_context();
  std::vector<int64_t> order_;
  int64_t threads_;
  std::atomic<int64_t> next_rank_ = 0;
};

}  // namespace sternway::search
