// ctc_greedy_decode and ctc_beam_decode: their checks, and what a thread does with a sequence.
#include "sternway/decode.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/check.h"
#include "base/host_memory.h"
#include "ops/sequence_checks.h"
#include "search/batch_scheduler.h"
#include "search/decode/beam_search.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

using search::BatchScheduler;
using search::FrameReader;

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

/// Reads a sequence block by block.
class FrameWorker : public search::Worker {
 public:
  FrameWorker(const Batch& batch, double nanoseconds_per_frame)
      : frames_(batch.scores, batch.layout),
        lengths_(batch.lengths),
        nanoseconds_per_frame_(nanoseconds_per_frame),
        frames_per_step_(static_cast<int64_t>(BatchScheduler::kLookNanoseconds / nanoseconds_per_frame) + 1) {
  }

  void start(int64_t sequence) final {
    sequence_ = sequence;
    frame_ = 0;
    restart();
  }

  search::Step step() final {
    const int64_t left = lengths_[sequence_] - frame_;
    const int64_t count = left == 0 ? 0 : frames_.read(sequence_, frame_, std::min(left, frames_per_step_));
    advance(count);
    frame_ += count;
    if (done()) finish();
    const double nanoseconds = static_cast<double>(count) * nanoseconds_per_frame_;
    // A wide beam may be far from full, so a long estimate only asks for a look at the clock.
    return {std::min(nanoseconds, BatchScheduler::kLookNanoseconds), nanoseconds};
  }

  bool done() const final { return frame_ == lengths_[sequence_]; }

 protected:
  virtual void restart() = 0;
  /// Takes the first `count` frames of the block, which starts at `frame_`.
  virtual void advance(int64_t count) = 0;
  virtual void finish() = 0;

  FrameReader frames_;
  int64_t sequence_ = 0;
  int64_t frame_ = 0;

 private:
  std::span<const int64_t> lengths_;
  double nanoseconds_per_frame_;
  int64_t frames_per_step_;
};

double total_frames(const Batch& batch) {
  return std::accumulate(batch.lengths.begin(), batch.lengths.end(), 0.0);
}

double nanoseconds_to_scan(const Batch& batch) { return 5 + static_cast<double>(batch.layout.classes) / 8; }

struct GreedyResult {
  std::vector<int64_t> labels;
  /// The first frame with NaN or +inf, if any, and which of the two it has.
  int64_t bad_frame = -1;
  bool is_nan = false;
};

class GreedyWorker final : public FrameWorker {
 public:
  GreedyWorker(const Batch& batch, std::span<GreedyResult> results)
      : FrameWorker(batch, nanoseconds_to_scan(batch)), blank_(batch.blank), results_(results) {}

  void restart() override {
    labels_.clear();
    previous_ = blank_;
  }

  void advance(int64_t count) override {
    std::array<int64_t, FrameReader::kMostFrames> kept;
    int64_t size = 0;
    int64_t previous = previous_;
    for (int64_t row = 0; row < count; ++row) {
      const auto [score, label] = frames_.peak(row);
      if (!(score < HUGE_VAL) && results_[sequence_].bad_frame < 0) [[unlikely]] {
        results_[sequence_] = {{}, frame_ + row, std::isnan(score)};
      }
      kept[size] = label;
      size += static_cast<int64_t>(label != previous) & static_cast<int64_t>(label != blank_);
      previous = label;
    }
    previous_ = previous;
    labels_.insert(labels_.end(), kept.begin(), kept.begin() + size);
  }

  void finish() override { results_[sequence_].labels = labels_; }

 private:
  int64_t blank_;
  std::span<GreedyResult> results_;
  std::vector<int64_t> labels_;
  int64_t previous_ = 0;
};

double nanoseconds_to_search(const Batch& batch, int64_t width) {
  return 2 * nanoseconds_to_scan(batch) + 16 * static_cast<double>(width);
}

class BeamWorker final : public FrameWorker {
 public:
  BeamWorker(const Batch& batch, int64_t width, int64_t n_best, std::span<std::vector<Hypothesis>> results)
      : FrameWorker(batch, nanoseconds_to_search(batch, width)),
        search_(frames_, batch.blank, width),
        n_best_(n_best),
        results_(results) {}

  void restart() override { search_.start(); }
  void advance(int64_t count) override { search_.advance(count); }
  void finish() override { results_[sequence_] = search_.best(n_best_); }

 private:
  search::BeamSearch search_;
  int64_t n_best_;
  std::span<std::vector<Hypothesis>> results_;
};

}  // namespace

std::vector<std::vector<int64_t>> ctc_greedy_decode(const Tensor& log_probs, const Tensor& input_lengths,
                                                    const GreedyDecodeOptions& options) try {
  constexpr std::string_view kOp = "ctc_greedy_decode";
  const Batch batch = checked_batch(kOp, log_probs, input_lengths, options.blank, options.batch_first);
  std::vector<GreedyResult> results(batch.lengths.size());
  BatchScheduler(batch.lengths)
      .run({.make_worker =
                [&](int64_t /*sequence*/) { return std::make_unique<GreedyWorker>(batch, results); },
            .nanoseconds = total_frames(batch) * nanoseconds_to_scan(batch),
            .progress = options.progress});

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
  const auto make_worker = [&](int64_t /*sequence*/) {
    return std::make_unique<BeamWorker>(batch, width, options.n_best, results);
  };
  BatchScheduler(batch.lengths)
      .run({.make_worker = make_worker,
            .nanoseconds = total_frames(batch) * nanoseconds_to_search(batch, width),
            .progress = options.progress,
            .flush_subnormals = true});
  if (options.progress) options.progress(1);
  return results;
} catch (...) {
  rethrow_naming_memory("ctc_beam_decode");
}

}  // namespace sternway
