// ctc_greedy_decode and ctc_beam_decode: their checks, and the sharing of a batch among threads.
#include "sternway/decode.h"

#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/check.h"
#include "cpu/parallel.h"
#include "decode/beam_search.h"
#include "ops/ctc_checks.h"
#include "ops/host_memory.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

using decode::FrameReader;
using Clock = std::chrono::steady_clock;

/// The time between two reports of progress.
constexpr auto kRound = std::chrono::milliseconds(40);

/// The work between two looks at the clock, unless one frame takes longer.
constexpr int64_t kNanosecondsPerLook = 100'000;

/// Slots are numbered with 32 bits; memory runs out before a beam this wide fills.
constexpr int64_t kWidestBeam = int64_t{1} << 30;

struct Batch {
  View scores;
  FrameLayout layout;
  /// A copy, so that a `progress` that changes the caller's cannot mislead the decoder.
  std::vector<int64_t> lengths;
  int64_t blank;
};

Batch checked_batch(std::string_view op, const Tensor& log_probs, const Tensor& input_lengths, int64_t blank,
                    bool batch_first) {
  check_host_scores(op, log_probs);
  check_on_cpu(op, "input_lengths", input_lengths);
  const FrameLayout layout = checked_frames(op, "log_probs", log_probs, input_lengths, batch_first);
  blank = checked_blank(op, "log_probs", layout.classes, blank);
  const Integers given = integers_of(detail::kernel_view(input_lengths));
  std::vector<int64_t> lengths(layout.batch);
  for (int64_t sequence = 0; sequence < layout.batch; ++sequence)
    lengths[sequence] = layout.length(sequence, given);
  return {log_probs.view(), layout, std::move(lengths), blank};
}

/// One thread's share of a batch: a sequence at a time, block by block.
class alignas(64) Worker {
 public:
  explicit Worker(const Batch& batch) : frames(batch.scores, batch.layout) {}
  virtual ~Worker() = default;

  virtual void start() = 0;
  /// Takes the first `count` frames of the block, which starts at `frame`.
  virtual void advance(int64_t count) = 0;
  virtual void finish() = 0;

  FrameReader frames;
  /// -1 between sequences.
  int64_t sequence = -1;
  int64_t frame = 0;
  int64_t frames_done = 0;
};

struct Job {
  const Batch& batch;
  std::function<std::unique_ptr<Worker>()> make_worker;
  /// `items` is ignored, and `nanoseconds_each` is that of a frame.
  cpu::Work work;
  const std::function<void(double)>& progress;
};

// The threads work in rounds and all return between them, so that the calling thread can report progress.
void run(const Job& job) {
  const std::vector<int64_t>& lengths = job.batch.lengths;
  const int64_t count = std::ssize(lengths);
  // The longest first, which evens out the threads.
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  const double total = std::accumulate(lengths.begin(), lengths.end(), 0.0);

  const Context context = current_context();
  std::vector<std::unique_ptr<Worker>> workers(
      std::min<int64_t>(std::max(context.executor->concurrency(), 1), count));
  std::generate(workers.begin(), workers.end(), job.make_worker);
  const int64_t frames_per_look = std::max<int64_t>(kNanosecondsPerLook / job.work.nanoseconds_each, 1);
  std::atomic<int64_t> taken = 0;
  std::atomic<int64_t> finished = 0;
  Clock::time_point deadline;
  const auto work_a_round = [&](int64_t index, std::byte* /*scratch*/) {
    Worker& worker = *workers[index];
    for (int64_t budget = frames_per_look; budget > 0;) {
      if (worker.sequence < 0) {
        const int64_t rank = taken++;
        if (rank >= count) return;
        worker.sequence = order[rank];
        worker.frame = 0;
        worker.start();
      }
      if (const int64_t left = lengths[worker.sequence] - worker.frame; left > 0) {
        const int64_t block =
            worker.frames.read(worker.sequence, worker.frame, std::min(left, frames_per_look));
        worker.advance(block);
        worker.frame += block;
        worker.frames_done += block;
        budget -= block;
      } else {
        worker.finish();
        worker.sequence = -1;
        ++finished;
      }
      if (budget <= 0 && Clock::now() < deadline) budget = frames_per_look;
    }
  };

  cpu::Work round = job.work;
  round.items = std::ssize(workers);
  const double nanoseconds = std::min(total * static_cast<double>(job.work.nanoseconds_each), 1e12);
  round.nanoseconds_each = static_cast<int64_t>(nanoseconds) / std::max<int64_t>(round.items, 1) + 1;
  while (true) {
    deadline = Clock::now() + kRound;
    cpu::parallel_for(context, round, work_a_round);
    if (finished == count) return;
    double done = 0;
    for (const auto& worker : workers) done += static_cast<double>(worker->frames_done);
    if (job.progress) job.progress(done / (total + 1));
  }
}

int64_t nanoseconds_to_scan(const Batch& batch) { return 5 + batch.layout.classes / 8; }

struct GreedyResult {
  std::vector<int64_t> labels;
  /// The first frame with NaN or +inf, if any, and which of the two it has.
  int64_t bad_frame = -1;
  bool is_nan = false;
};

class GreedyWorker final : public Worker {
 public:
  GreedyWorker(const Batch& batch, std::span<GreedyResult> results)
      : Worker(batch), blank_(batch.blank), results_(results) {}

  void start() override {
    labels_.clear();
    previous_ = blank_;
  }

  void advance(int64_t count) override {
    std::array<int64_t, FrameReader::kMostFrames> kept;
    int64_t size = 0;
    int64_t previous = previous_;
    for (int64_t row = 0; row < count; ++row) {
      const auto [score, label] = frames.peak(row);
      if (!(score < HUGE_VAL) && results_[sequence].bad_frame < 0) [[unlikely]] {
        results_[sequence] = {{}, frame + row, std::isnan(score)};
      }
      kept[size] = label;
      size += static_cast<int64_t>(label != previous) & static_cast<int64_t>(label != blank_);
      previous = label;
    }
    previous_ = previous;
    labels_.insert(labels_.end(), kept.begin(), kept.begin() + size);
  }

  void finish() override { results_[sequence].labels = labels_; }

 private:
  int64_t blank_;
  std::span<GreedyResult> results_;
  std::vector<int64_t> labels_;
  int64_t previous_ = 0;
};

class BeamWorker final : public Worker {
 public:
  BeamWorker(const Batch& batch, int64_t width, int64_t n_best, std::span<std::vector<Hypothesis>> results)
      : Worker(batch), search_(frames, batch.blank, width), n_best_(n_best), results_(results) {}

  void start() override { search_.start(); }
  void advance(int64_t count) override { search_.advance(count); }
  void finish() override { results_[sequence] = search_.best(n_best_); }

 private:
  decode::BeamSearch search_;
  int64_t n_best_;
  std::span<std::vector<Hypothesis>> results_;
};

}  // namespace

std::vector<std::vector<int64_t>> ctc_greedy_decode(const Tensor& log_probs, const Tensor& input_lengths,
                                                    const GreedyDecodeOptions& options) try {
  constexpr std::string_view kOp = "ctc_greedy_decode";
  const Batch batch = checked_batch(kOp, log_probs, input_lengths, options.blank, options.batch_first);
  std::vector<GreedyResult> results(batch.lengths.size());
  run({batch,
       [&] { return std::make_unique<GreedyWorker>(batch, results); },
       {.nanoseconds_each = nanoseconds_to_scan(batch)},
       options.progress});

  std::vector<std::vector<int64_t>> labels;
  labels.reserve(results.size());
  for (GreedyResult& result : results) {
    if (result.bad_frame >= 0) {
      fail(kOp, "log_probs has ", result.is_nan ? "NaN" : "+inf", " in frame ", result.bad_frame,
           " of sequence ", labels.size(), "; scores must be finite or -inf");
    }
    labels.push_back(std::move(result.labels));
  }
  if (options.progress) options.progress(1);
  return labels;
} catch (...) {
  rethrow_naming_memory("ctc_greedy_decode");
}

std::vector<std::vector<Hypothesis>> ctc_beam_decode(const Tensor& log_probs, const Tensor& input_lengths,
                                                     const BeamDecodeOptions& options) try {
  constexpr std::string_view kOp = "ctc_beam_decode";
  const Batch batch = checked_batch(kOp, log_probs, input_lengths, options.blank, options.batch_first);
  if (options.beam_width < 1) fail(kOp, "beam_width is ", options.beam_width, ", but must be at least 1");
  if (options.n_best < 1 || options.n_best > options.beam_width) {
    fail(kOp, "n_best is ", options.n_best, ", but must be from 1 to beam_width, which is ",
         options.beam_width);
  }
  for (const int64_t length : batch.lengths) {
    if (length > INT32_MAX) {
      fail(kOp, "log_probs has a sequence of ", length, " frames, but one can have at most ", INT32_MAX);
    }
  }
  const int64_t width = std::min(options.beam_width, kWidestBeam);
  std::vector<std::vector<Hypothesis>> results(batch.lengths.size());
  run({batch,
       [&] { return std::make_unique<BeamWorker>(batch, width, options.n_best, results); },
       {.nanoseconds_each = 2 * nanoseconds_to_scan(batch) + 16 * width, .flush_subnormals = true},
       options.progress});
  if (options.progress) options.progress(1);
  return results;
} catch (...) {
  rethrow_naming_memory("ctc_beam_decode");
}

}  // namespace sternway
