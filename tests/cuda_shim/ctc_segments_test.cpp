// CTC on lattices that are cut into segments. The argument names the part to run:
//   scratch  how much memory a call asks for, under the default limit
//   results  that segments change no bit of a result; it needs STERNWAY_CUDA_LATTICE_MB=1
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "sternway/sternway.h"

namespace sw = sternway;

namespace {

using std::int64_t;

constexpr sw::Device kGpu{sw::Backend::cuda, 0};
constexpr int64_t kMegabyte = 1'000'000;

int failures = 0;

void expect(bool holds, const std::string& what) {
  if (holds) return;
  std::printf("FAILED: %s\n", what.c_str());
  ++failures;
}

/// Serves the shim's device while it lives, and notes the largest request. Memory is not touched, so large
/// tensors cost nothing.
class Meter : public sw::Allocator {
 public:
  void* allocate(std::size_t bytes, void* /*stream*/) override {
    largest = std::max(largest, static_cast<int64_t>(bytes));
    if (refuses) throw sw::MemoryError("refused by the test");
    return std::aligned_alloc(256, (bytes + 255) / 256 * 256);
  }
  void deallocate(void* buffer, std::size_t /*bytes*/, void* /*stream*/) noexcept override {
    std::free(buffer);
  }

  int64_t largest = 0;
  bool refuses = false;

 private:
  sw::ContextScope scope_{{.device = kGpu, .allocator = this}};
};

struct Shape {
  int64_t frames;
  int64_t batch;
  int64_t classes;
  int64_t labels;
};

/// The scratch that the loss and gradient ask for. It is refused, so no kernel runs.
int64_t scratch_of(const Shape& shape, sw::DType dtype) {
  Meter meter;
  const sw::Dims dims{shape.frames, shape.batch, shape.classes};
  const sw::Tensor logits = sw::Tensor::empty(dims, dtype, kGpu);
  const sw::Tensor targets = sw::Tensor::empty({shape.batch, shape.labels}, sw::DType::int64, kGpu);
  const sw::DType loss_dtype = dtype == sw::DType::float64 ? dtype : sw::DType::float32;
  const sw::LossAndGrad out{sw::Tensor::empty({shape.batch}, loss_dtype, kGpu),
                            sw::Tensor::empty(dims, dtype, kGpu)};
  meter.largest = 0;
  meter.refuses = true;
  try {
    sw::ctc_loss_and_grad(logits, targets, {}, {}, {}, out);
  } catch (const sw::MemoryError&) {
    return meter.largest;
  }
  expect(false, "the call took no scratch");
  return 0;
}

/// The scratch of the Hessian's lattice. It is planned on the padded sizes, so the sequence can be empty.
int64_t hessian_scratch_of(const Shape& shape, sw::DType dtype) {
  Meter meter;
  const sw::Tensor logits = sw::Tensor::empty({shape.frames, shape.batch, shape.classes}, dtype, kGpu);
  const sw::Tensor targets = sw::Tensor::empty({shape.batch, shape.labels}, sw::DType::int64, kGpu);
  const sw::Tensor lengths = sw::Tensor::zeros({shape.batch}, sw::DType::int64, kGpu);
  sw::ctc_loss_hvp(logits, logits, targets, lengths, lengths);
  return meter.largest;
}

void check_scratch() {
  const auto expect_bounded = [](const std::string& what, int64_t bytes) {
    std::printf("%s: %.1f MB\n", what.c_str(), static_cast<double>(bytes) / kMegabyte);
    expect(bytes < 200 * kMegabyte, what + " takes 200 MB or more");
  };
  for (const sw::DType dtype :
       {sw::DType::float16, sw::DType::bfloat16, sw::DType::float32, sw::DType::float64}) {
    const std::string name(sw::name_of(dtype));
    expect_bounded(name + ", 32 classes", scratch_of({20'000, 1, 32, 4000}, dtype));
    expect_bounded(name + ", 5000 classes", scratch_of({20'000, 1, 5000, 4000}, dtype));
  }
  expect_bounded("float32 Hessian", hessian_scratch_of({20'000, 1, 32, 4000}, sw::DType::float32));
  expect_bounded("float64 Hessian", hessian_scratch_of({20'000, 1, 32, 4000}, sw::DType::float64));

  // A whole lattice has two weights of 8 bytes in each cell.
  for (const Shape& shape : {Shape{6000, 1, 32, 1800}, Shape{2000, 128, 29, 400}}) {
    expect(scratch_of(shape, sw::DType::float32) > 16 * shape.frames * shape.batch * shape.labels,
           "an ordinary lattice of " + std::to_string(shape.frames) + " frames was cut into segments");
  }
}

/// A batch whose lattices are under 1 MiB each, until they are padded to `kPadded` frames and labels.
class MixedBatch {
 public:
  static constexpr int64_t kClasses = 9;
  static constexpr int64_t kFrames = 193;
  static constexpr int64_t kLabels = 70;
  static constexpr int64_t kPadded = 288;
  /// Sequences 0 to 2 take the exact route.
  static constexpr int64_t kMasked = 3;
  static constexpr int64_t kTooShort = 3;
  static constexpr int64_t kRuledOut = 4;

  MixedBatch() {
    std::minstd_rand random(1);
    std::normal_distribution<double> normal;
    for (double& score : scores_) score = 2 * normal(random);
    for (int64_t& label : targets_) label = 1 + static_cast<int64_t>(random() % (kClasses - 1));
    for (int64_t index = 0; index <= kRuledOut; ++index) {
      if (index == kTooShort) continue;
      const int64_t needed = targets_[index * kPadded + 1];
      for (int64_t frame = 0; frame < kPadded; ++frame)
        scores_[(frame * size() + index) * kClasses + needed] = index < kMasked ? -1e9 : -INFINITY;
    }
  }

  int64_t size() const { return std::ssize(frames_); }

  struct Results {
    std::vector<double> losses;
    /// Without the padding past `kFrames`.
    std::vector<double> by_score;
    int64_t scratch;
  };

  /// The loss and gradient, or the Hessian's slope and product.
  Results run(sw::DType dtype, bool hessian, int64_t frames, int64_t labels) const {
    const std::vector<double> scores(scores_.begin(), scores_.begin() + frames * size() * kClasses);
    std::vector<double> directions(scores.size());
    for (std::size_t i = 0; i < directions.size(); ++i) directions[i] = std::sin(static_cast<double>(i));
    std::vector<int64_t> targets;
    for (int64_t index = 0; index < size(); ++index)
      targets.insert(targets.end(), &targets_[index * kPadded], &targets_[index * kPadded] + labels);

    Meter meter;
    const auto like_scores = [&](const std::vector<double>& values) {
      return sw::cast(sw::Tensor::from_values(values, {frames, size(), kClasses}), dtype).to(kGpu);
    };
    const sw::Tensor padded_targets = sw::Tensor::from_values(targets, {size(), labels}).to(kGpu);
    const sw::Tensor input_lengths = sw::Tensor::from_values(frames_).to(kGpu);
    const sw::Tensor target_lengths = sw::Tensor::from_values(labels_).to(kGpu);
    const auto results_of = [&](const auto& tensors) {
      const auto& [losses, by_score] = tensors;
      Results results{losses.template to_vector<double>(), by_score.template to_vector<double>(),
                      meter.largest};
      results.by_score.resize(kFrames * size() * kClasses);
      return results;
    };
    if (!hessian)
      return results_of(
          sw::ctc_loss_and_grad(like_scores(scores), padded_targets, input_lengths, target_lengths));
    return results_of(sw::ctc_loss_hvp(like_scores(scores), like_scores(directions), padded_targets,
                                       input_lengths, target_lengths));
  }

 private:
  // Segments here have 32, 48 or 64 frames, so 192 frames end at a boundary, and 191 and 193 beside one.
  std::vector<int64_t> frames_{192, 193, 97, 66, 130, 191, 192, 193, 184, 96, 64, 1, 0};
  std::vector<int64_t> labels_{20, 57, 9, 70, 12, 55, 70, 56, 0, 31, 8, 1, 0};
  std::vector<double> scores_ = std::vector<double>(kPadded * size() * kClasses);
  std::vector<int64_t> targets_ = std::vector<int64_t>(size() * kPadded);
};

void check_results(sw::DType dtype, bool hessian) {
  using Batch = MixedBatch;
  const Batch batch;
  const std::string name = std::string(sw::name_of(dtype)) + (hessian ? " Hessian: " : " gradient: ");
  const auto whole = batch.run(dtype, hessian, Batch::kFrames, Batch::kLabels);
  const auto cut = batch.run(dtype, hessian, Batch::kPadded, Batch::kPadded);
  const int64_t cell_bytes = (dtype == sw::DType::float64 ? 32 : 16) + (hessian ? 16 : 0);
  expect(whole.scratch > cell_bytes * batch.size() * Batch::kFrames * Batch::kLabels,
         name + "the small lattices were cut");
  expect(cut.scratch < cell_bytes * batch.size() * Batch::kPadded * Batch::kPadded,
         name + "the padded lattices were kept whole");
  expect(cut.losses == whole.losses, name + "the results by sequence differ");
  expect(cut.by_score == whole.by_score, name + "the results by score differ");
  if (hessian) return;
  expect(std::isinf(cut.losses[Batch::kTooShort]) && std::isinf(cut.losses[Batch::kRuledOut]),
         name + "a target with no path has a finite loss");
  if (dtype == sw::DType::float16) return;  // it rounds the mask to -inf
  for (int64_t index = 0; index < Batch::kMasked; ++index)
    expect(cut.losses[index] > 9e8 && std::isfinite(cut.losses[index]), name + "a path avoided the mask");
}

}  // namespace

int main(int count, char** arguments) {
  const std::string part = count > 1 ? arguments[1] : "";
  if (part == "scratch") {
    check_scratch();
  } else if (part == "results") {
    for (const sw::DType dtype :
         {sw::DType::float16, sw::DType::bfloat16, sw::DType::float32, sw::DType::float64})
      check_results(dtype, false);
    for (const sw::DType dtype : {sw::DType::float32, sw::DType::float64}) check_results(dtype, true);
  } else {
    expect(false, "the argument must be scratch or results");
  }
  return failures;
}
