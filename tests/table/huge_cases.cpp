// More than 2^31 elements. Inputs are overlapping windows on a short pattern, so that every row differs and
// is known, and results are judged on the rows where an index would overflow and on a random sample.
#include <cmath>

#include "ctc_check.h"
#include "table.h"
#include "transducer_check.h"

namespace sternway::table {
namespace {

constexpr int64_t kWidth = 4100;
constexpr int64_t kRows = (int64_t{1} << 31) / kWidth + 40;

std::vector<int64_t> sampled_rows(Random& random, int64_t rows, int64_t width) {
  std::vector<int64_t> sample{0, rows - 1};
  for (const int bit : {30, 31}) {
    for (const int step : {-1, 0, 1})
      sample.push_back(std::min((int64_t{1} << bit) / width + step, rows - 1));
  }
  while (sample.size() < 40) sample.push_back(random.below(rows));
  return sample;
}

Array stretch(const Tensor& tensor, int64_t start, int64_t count) {
  return download(view_of(tensor, {count}, {1}, start));
}

Array stretch(const Array& array, int64_t start, int64_t count) {
  return reference::gather(array, reference::section(array.shape, 0, start, count));
}

/// [kRows, kWidth], where row r is the pattern from r onwards.
struct Windows {
  Windows(Trial& trial, DType dtype)
      : pattern(trial.random.summable({kRows + kWidth}, dtype)),
        tensor(view_of(upload(pattern, trial.device), {kRows, kWidth}, {1, 1})),
        sample(sampled_rows(trial.random, kRows, kWidth)) {}

  Array row(int64_t index) const { return stretch(pattern, index, kWidth); }

  Array pattern;
  Tensor tensor;
  std::vector<int64_t> sample;
};

Array row_of(const Tensor& tensor, int64_t row) { return stretch(tensor, row * kWidth, kWidth); }

void check_copies(Trial& trial) {
  const Windows x(trial, DType::int8);
  const auto expect_rows = [&](const char* what, const Tensor& got) {
    for (const int64_t r : x.sample) {
      trial.expect_same(text(what, " row ", r), row_of(got, r), reference::cast(x.row(r), got.dtype()));
    }
  };
  const Tensor copy = assign(x.tensor);
  expect_rows("assign", copy);
  expect_rows("cast", cast(copy, DType::boolean));
  TensorArray pieces = split(copy, {3, -1}, 1);
  assign(view_of(upload(Array({}, DType::int8), trial.device), copy.shape(), {0, 0}), copy);
  expect_rows("split and concat", concat(pieces, 1, copy));
  pieces.clear();
  expect_rows("concat of one", concat({copy}));
}

void check_frames(Trial& trial, bool frames_first) {
  const Windows x(trial, DType::int8);
  // Either way the result is [kRows, kWidth] and its row r is the signal from r onwards.
  const int64_t samples = kRows + kWidth - 1;
  const Tensor framed = frame(view_of(x.tensor, {samples}, {1}), frames_first ? kWidth : kRows, 1,
                              {.frames_first = frames_first});
  for (const int64_t r : x.sample) trial.expect_same(text("row ", r), row_of(framed, r), x.row(r));
  Array expected({samples}, DType::int8);
  for (int64_t i = 0; i < samples; ++i) {
    expected.bits[i] = truncated(x.pattern.bits[i] * std::min({i + 1, samples - i, kWidth}), DType::int8);
  }
  trial.expect_same("overlap_add", download(overlap_add(framed, 1, {.frames_first = frames_first})),
                    expected);
}

void check_normalisers(Trial& trial) {
  const Windows x(trial, DType::bfloat16);
  const Tensor y = log_softmax(x.tensor);
  std::vector<Array> rows;
  for (const int64_t r : x.sample) {
    rows.push_back(row_of(y, r));
    trial.expect_close(text("log_softmax row ", r), rows.back(), reference::log_softmax(x.row(r), 0));
  }
  const Array sums = download(logsumexp(y, {{1}, true}));
  softmax(y, {}, y);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const int64_t r = x.sample[i];
    trial.expect_close(text("logsumexp row ", r), Array({}, sums.dtype, {sums[r]}),
                       reference::logsumexp(rows[i], {}));
    const Expected expected = reference::softmax(rows[i], {0}, false);
    rows[i] = row_of(y, r);
    trial.expect_close(text("softmax row ", r), rows[i], expected);
  }
  softmax_grad(y, x.tensor, -1, y);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const int64_t r = x.sample[i];
    trial.expect_close(text("softmax_grad row ", r), row_of(y, r),
                       reference::softmax_grad(rows[i], x.row(r), 0));
  }
}

/// A single float32 accumulator would stop growing at 2^24.
void check_one_slice(Trial& trial) {
  const Array row = trial.random.normal({kWidth}, DType::float16, 0.1);
  Expected expected = reference::logsumexp(row, {});
  expected.elements[0] = {expected.elements[0].value + std::log(kRows),
                          reference::sum_error(row.dtype, kRows * kWidth)};
  trial.expect_close("logsumexp",
                     download(logsumexp(view_of(upload(row, trial.device), {kRows, kWidth}, {0, 1}))),
                     expected);
}

/// Judges sequence `b` of a batch without padding.
void expect_sequence(Trial& trial, const Tensor& loss, const Tensor& grad, int64_t b, SequenceTruth truth) {
  const int64_t count = std::ssize(truth.grad);
  Expected expected({1});
  expected.elements = {truth.loss};
  trial.expect_close(text("loss of sequence ", b), stretch(loss, b, 1), expected);
  expected.shape = {count};
  expected.elements = std::move(truth.grad);
  trial.expect_close(text("grad of sequence ", b), stretch(grad, b * count, count), expected);
}

/// Sequence b has the frames from row b * kFrames onwards.
void check_ctc_batch(Trial& trial) {
  constexpr int64_t kFrames = 20;
  constexpr int64_t kBatch = kRows / kFrames;
  const Windows x(trial, DType::bfloat16);
  const std::vector<int64_t> labels{7, kWidth - 1, 7, 7};
  const auto [loss, grad] =
      ctc_loss_and_grad(view_of(x.tensor, {kBatch, kFrames, kWidth}, {kFrames, 1, 1}),
                        view_of(upload(integer_array(labels), trial.device), {kBatch, 4}, {0, 1}), {}, {},
                        {.batch_first = true});
  for (const int64_t b : sampled_rows(trial.random, kBatch, kFrames * kWidth)) {
    Sequence sequence{kFrames, kWidth, 0, labels, {}};
    for (int64_t t = 0; t < kFrames; ++t) {
      for (const double score : x.row(b * kFrames + t).values()) sequence.scores.push_back(score);
    }
    expect_sequence(trial, loss, grad, b, truth_of(sequence, DType::bfloat16, true));
  }
}

/// Sequence b has the rows from b * kNodes onwards. The logits are copied so that their offsets are huge too,
/// and the gradient overwrites them.
void check_transducer_batch(Trial& trial) {
  constexpr int64_t kFrames = 5;
  constexpr int64_t kNodes = kFrames * 4;
  constexpr int64_t kBatch = kRows / kNodes;
  const Windows x(trial, DType::bfloat16);
  const std::vector<int64_t> labels{7, kWidth - 1, 7};
  const Tensor logits =
      view_of(assign(x.tensor), {kBatch, kFrames, 4, kWidth}, {kNodes * kWidth, 4 * kWidth, kWidth, 1});
  const Tensor targets = view_of(upload(integer_array(labels), trial.device), {kBatch, 3}, {0, 1});
  const auto [loss, grad] = rnnt_loss_and_grad(logits, targets, {}, {}, {}, {.loss = {}, .grad = logits});
  for (const int64_t b : sampled_rows(trial.random, kBatch, kNodes * kWidth)) {
    TransducerSequence sequence{kFrames, kWidth, labels, {}};
    for (int64_t node = 0; node < kNodes; ++node) {
      for (const double logit : x.row(b * kNodes + node).values()) sequence.logits.push_back(logit);
    }
    expect_sequence(trial, loss, grad, b, truth_of(sequence, {}, DType::bfloat16));
  }
}

}  // namespace

void add_huge_cases(Table& table) {
  table.push_back({"huge/assign_cast_split_concat", Size::large, check_copies});
  table.push_back({"huge/frame", Size::large, [](Trial& trial) { check_frames(trial, false); }});
  table.push_back({"huge/frame/frames_first", Size::large, [](Trial& trial) { check_frames(trial, true); }});
  table.push_back({"huge/softmax_family", Size::large, check_normalisers});
  table.push_back({"huge/logsumexp_of_all", Size::large, check_one_slice});
  table.push_back({"huge/ctc", Size::large, check_ctc_batch});
  table.push_back({"huge/transducer", Size::large, check_transducer_batch, true});
}

}  // namespace sternway::table
