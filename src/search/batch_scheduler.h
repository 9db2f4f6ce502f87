#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "cpu/parallel.h"
#include "search/steps.h"

namespace sternway::search {

/// Shares the sequences of a batch among workers, one for each thread of the current context. A worker
/// searches one sequence at a time, and the largest go first, which evens out the threads.
///
/// The workers run in rounds of a few hundredths of a second, and between rounds the calling thread reports
/// progress. It could not do so during a round, since an executor may leave that thread idle.
class BatchScheduler {
 public:
  explicit BatchScheduler(std::span<const int64_t> sizes)
      : order_(sizes.size()),
        workers_(std::min<int64_t>(std::max(context_.executor->concurrency(), 1), std::ssize(sizes))) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, std::greater(), [&](int64_t sequence) { return sizes[sequence]; });
  }

  /// By worker: the sequence that it starts with. It gets no larger one later.
  std::span<const int64_t> first_sequences() const { return std::span(order_).first(workers_); }

  struct Job {
    /// Makes the search of a sequence. `worker` tells whose memory it may use.
    std::function<Steps(int64_t worker, int64_t sequence)> search;
    /// An estimate for the whole batch.
    double nanoseconds;
    /// Gets fractions below 1 that never fall, unless it is empty.
    const std::function<void(double)>& progress;
    bool flush_subnormals = false;
  };

  /// Runs every search to its end.
  void run(const Job& job) {
    if (workers_ == 0) return;
    std::vector<Worker> workers(workers_);
    for (int64_t i = 0; i < workers_; ++i) workers[i].search = job.search(i, order_[i]);
    started_ = workers_;
    const double nanoseconds_each =
        std::min(job.nanoseconds / static_cast<double>(workers_), kRoundNanoseconds);
    const cpu::Work round{.items = workers_,
                          .nanoseconds_each = static_cast<int64_t>(nanoseconds_each) + 1,
                          .flush_subnormals = job.flush_subnormals};
    while (true) {
      const Clock::time_point start = Clock::now();
      cpu::parallel_for(context_, round,
                        [&](int64_t i, std::byte* /*scratch*/) { run_round(job, i, workers[i], start); });
      if (std::ranges::all_of(workers, &Worker::finished)) return;
      double done = 0;
      for (const Worker& worker : workers) done += worker.progress;
      if (job.progress) job.progress(done / (std::max(job.nanoseconds, done) + 1));
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// A round ends after this by the clock or by the estimates, so that a fast machine reports as often.
  static constexpr double kRoundNanoseconds = 35e6;
  /// What a step costs even if it has no frames.
  static constexpr double kStepNanoseconds = 10;

  struct alignas(64) Worker {
    Steps search;
    /// The sum over its steps.
    double progress = 0;
    bool finished = false;
  };

  /// Takes steps until the round that began at `start` is over, or no sequence is left.
  void run_round(const Job& job, int64_t index, Worker& worker, Clock::time_point start) {
    double next_clock_read = kNanosecondsPerClockRead;
    for (double spent = 0; !worker.finished && spent < kRoundNanoseconds; spent += kStepNanoseconds) {
      if (spent >= next_clock_read) {
        if (Clock::now() - start >= std::chrono::duration<double, std::nano>(kRoundNanoseconds)) return;
        next_clock_read = spent + kNanosecondsPerClockRead;
      }
      if (const std::optional<Step> step = worker.search.next()) {
        spent += step->spent;
        worker.progress += step->progress;
      } else if (const int64_t rank = started_++; rank < std::ssize(order_)) {
        worker.search = job.search(index, order_[rank]);
      } else {
        worker.finished = true;
      }
    }
  }

  Context context_ = current_context();
  /// The sequences, largest first. Workers have taken the first `started_`.
  std::vector<int64_t> order_;
  std::atomic<int64_t> started_ = 0;
  int64_t workers_;
};

}  // namespace sternway::search
