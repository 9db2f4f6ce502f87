// ctc_greedy_decode and ctc_beam_decode: the greedy search, and a search for each sequence.
#include "sternway/decode.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/check.h"
#include "base/host_memory.h"
#include "search/batch_scheduler.h"
#include "search/decode/arguments.h"
#include "search/decode/beam_search.h"

namespace sternway {
namespace {

using search::Batch;
using search::BatchScheduler;
using search::checked_batch;
using search::FrameReader;
using search::Steps;

double total_frames(const Batch& batch) {
  return std::accumulate(batch.lengths.begin(), batch.lengths.end(), 0.0);
}

/// A rough time for finding one frame's best class.
double nanoseconds_to_scan(const Batch& batch) { return 5 + static_cast<double>(batch.layout.classes) / 8; }

struct GreedyResult {
  std::vector<int64_t> labels;
  /// The best class of the last frame so far.
  int64_t previous = -1;
  /// The first frame with NaN or +inf, if any, and which of the two it has.
  int64_t bad_frame = -1;
  bool is_nan = false;
};

/// Appends the labels of the reader's block, whose `rows` frames start at frame `first`.
[[gnu::noinline]] void add_greedy_labels(const FrameReader& frames, int64_t first, int64_t rows,
                                         int64_t blank, GreedyResult& result) {
  std::array<int64_t, FrameReader::kMostFrames> kept;
  int64_t size = 0;
  int64_t previous = result.previous;
  for (int64_t row = 0; row < rows; ++row) {
    const auto [score, label] = frames.peak(row);
    if (!(score < HUGE_VAL) && result.bad_frame < 0) [[unlikely]] {
      result.bad_frame = first + row;
      result.is_nan = std::isnan(score);
    }
    kept[size] = label;
    size += static_cast<int64_t>(label != previous) & static_cast<int64_t>(label != blank);
    previous = label;
  }
  result.previous = previous;
  result.labels.insert(result.labels.end(), kept.begin(), kept.begin() + size);
}

/// Doubles a vector's capacity, in steps. Left to itself it would copy any number of labels at once.
Steps grow(std::vector<int64_t>& labels) {
  std::vector<int64_t> larger;
  larger.reserve(2 * labels.capacity());
  co_yield search::in_steps(std::ssize(labels), [&](int64_t begin, int64_t end) {
    larger.insert(larger.end(), labels.begin() + begin, labels.begin() + end);
  });
  labels.swap(larger);
}

Steps greedy_search(FrameReader& frames, const Batch& batch, int64_t sequence, GreedyResult& result) {
  const int64_t length = batch.lengths[sequence];
  result.labels.reserve(std::min<int64_t>(length, 1024));
  for (int64_t first = 0, rows = 0; first < length; first += rows) {
    rows = frames.start_block(sequence, first, length - first);
    while (frames.read_more()) co_yield search::kPause;
    if (result.labels.size() + rows > result.labels.capacity()) co_yield grow(result.labels);
    add_greedy_labels(frames, first, rows, batch.blank, result);
    co_yield frames.block_step();
  }
}

}  // namespace

std::vector<std::vector<int64_t>> ctc_greedy_decode(const Tensor& log_probs, const Tensor& input_lengths,
                                                    const GreedyDecodeOptions& options) try {
  constexpr std::string_view kOp = "ctc_greedy_decode";
  const Batch batch = checked_batch(kOp, log_probs, input_lengths, options.blank, options.batch_first);
  std::vector<GreedyResult> results(batch.lengths.size());
  const double nanoseconds_per_frame = nanoseconds_to_scan(batch);
  BatchScheduler scheduler(batch.lengths);
  std::vector<FrameReader> readers;
  while (readers.size() < scheduler.first_sequences().size()) {
    readers.emplace_back(batch.scores, batch.layout, nanoseconds_per_frame);
  }
  const auto search = [&](int64_t worker, int64_t sequence) {
    return greedy_search(readers[worker], batch, sequence, results[sequence]);
  };
  scheduler.run({.search = search,
                 .nanoseconds = total_frames(batch) * nanoseconds_per_frame,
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
  search::check_beam(kOp, options.beam_width, options.n_best);
  for (const int64_t length : batch.lengths) {
    if (length > INT32_MAX) {
      fail(kOp, "log_probs has a sequence of ", length, " frames, but one can have at most ", INT32_MAX);
    }
  }
  std::vector<std::vector<Hypothesis>> results(batch.lengths.size());
  const double nanoseconds_per_frame =
      2 * nanoseconds_to_scan(batch) + 16 * static_cast<double>(options.beam_width);
  BatchScheduler scheduler(batch.lengths);
  std::vector<search::BeamSearch> searches;
  while (searches.size() < scheduler.first_sequences().size()) {
    searches.emplace_back(FrameReader(batch.scores, batch.layout, nanoseconds_per_frame), batch.blank,
                          options.beam_width);
  }
  const auto search = [&](int64_t worker, int64_t sequence) {
    return searches[worker].run(sequence, batch.lengths[sequence], options.n_best, results[sequence]);
  };
  scheduler.run({.search = search,
                 .nanoseconds = total_frames(batch) * nanoseconds_per_frame,
                 .progress = options.progress,
                 .flush_subnormals = true});
  if (options.progress) options.progress(1);
  return results;
} catch (...) {
  rethrow_naming_memory("ctc_beam_decode");
}

}  // namespace sternway
