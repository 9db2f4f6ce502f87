// CTC on scores whose sizes differ by more than a double has digits, against all paths summed exactly.
#include <algorithm>
#include <cmath>

#include "table.h"

namespace sternway::table {
namespace {

/// The sum of `terms`, rounded once: each addition's rounding error is kept as a further term.
double exact_sum(const std::vector<double>& terms) {
  constexpr double kHeadroom = 64;
  std::vector<double> parts;
  for (double carried : terms) {
    carried /= kHeadroom;
    for (double& part : parts) {
      if (std::abs(part) > std::abs(carried)) std::swap(part, carried);
      const double sum = carried + part;
      part -= sum - carried;
      carried = sum;
    }
    parts.push_back(carried);
  }
  double total = 0;
  for (const double part : parts) total += part;
  return total * kHeadroom;
}

/// The cells of [frames, classes] that a path takes.
using Path = std::vector<int64_t>;

/// Every path over the classes 0 to 2 that spells `labels` and takes no score of -inf.
std::vector<Path> paths_of(const Array& scores, const std::vector<int64_t>& labels) {
  const int64_t frames = scores.shape[0];
  std::vector<Path> paths;
  for (int64_t number = 0; number < std::llround(std::pow(3, frames)); ++number) {
    Path path;
    std::vector<int64_t> spelled;
    for (int64_t t = 0, digits = number, previous = 0; t < frames; ++t, previous = digits % 3, digits /= 3) {
      if (digits % 3 != 0 && digits % 3 != previous) spelled.push_back(digits % 3);
      path.push_back(t * scores.shape[2] + digits % 3);
    }
    if (spelled == labels && std::ranges::all_of(path, [&](int64_t cell) { return scores[cell] > -kInf; }))
      paths.push_back(path);
  }
  return paths;
}

/// The sum of the scores at the cells `added`, less those at `taken`.
double lead_of(const Array& scores, const Path& added, const Path& taken) {
  std::vector<double> terms;
  for (const int64_t cell : added) terms.push_back(scores[cell]);
  for (const int64_t cell : taken) terms.push_back(-scores[cell]);
  return exact_sum(terms);
}

void check_exactly(Trial& trial, const Array& scores, const std::vector<int64_t>& labels, bool from_logits) {
  const DType computed = computed_in(scores.dtype);
  const double tolerance = computed == DType::float64 ? 1e-13 : 1e-5;
  const int64_t classes = scores.shape[2];
  Expected loss({1});
  Expected grad(scores.shape);
  Path peaks;
  double log_sums = 0;
  for (int64_t row = 0; from_logits && row < scores.size(); row += classes) {
    int64_t peak = row;
    for (int64_t i = row; i < row + classes; ++i) peak = scores[i] > scores[peak] ? i : peak;
    double sum = 0;
    for (int64_t i = row; i < row + classes; ++i) sum += std::exp(scores[i] - scores[peak]);
    for (int64_t i = row; i < row + classes; ++i)
      grad.elements[i].value = std::exp(scores[i] - scores[peak]) / sum;
    peaks.push_back(peak);
    log_sums += std::log(sum);
  }

  double value = kInf;
  // Offsets of both signs cancel in a float64 sum over the frames.
  double sum_error = 0;
  if (const std::vector<Path> paths = paths_of(scores, labels); !paths.empty()) {
    const Path& best = *std::ranges::max_element(
        paths, [&](const Path& a, const Path& b) { return lead_of(scores, a, b) < 0; });
    double total = 0;
    for (const Path& path : paths) total += std::exp(lead_of(scores, path, best));
    for (const Path& path : paths) {
      const double share = std::exp(lead_of(scores, path, best)) / total;
      for (const int64_t cell : path) grad.elements[cell].value -= share;
    }
    for (const int64_t cell : best)
      sum_error += from_logits ? 0 : epsilon_of(DType::float64) * std::abs(scores[cell]);
    value = lead_of(scores, peaks, best) + (log_sums - std::log(total));
  }
  const bool overflows = rounded(value, computed) == kInf;
  loss.elements[0] =
      overflows ? Approximate{kInf}
                : Approximate{value, tolerance + sum_error + 4 * epsilon_of(computed) * std::abs(value)};
  for (Approximate& element : grad.elements)
    element = overflows ? Approximate{} : Approximate{element.value, tolerance};

  const auto got =
      trial.run({{scores}}, {{{1}, computed}, {scores.shape, scores.dtype}}, [&](auto& in, auto&) {
        const auto result =
            ctc_loss_and_grad(in[0], Tensor::from_values(labels), {}, {}, {.from_logits = from_logits});
        return TensorArray{result.loss, result.grad};
      });
  trial.expect_close("loss", got[0], loss);
  trial.expect_close("grad", got[1], grad);
}

void add_known(Table& table, const char* name, const Dims& shape, const std::vector<double>& values) {
  for (const DType dtype : {DType::float32, DType::float64}) {
    table.push_back({text("ctc/masks/", name, "/", dtype), Size::small, [=](Trial& trial) {
                       Array scores(shape, dtype);
                       for (int64_t i = 0; i < scores.size(); ++i) scores.set(i, values[i]);
                       for (const bool from_logits : {true, false})
                         check_exactly(trial, scores, {1}, from_logits);
                     }});
  }
}

/// Each frame has an offset, or none, and over half of the scores are masks of up to four sizes.
Array masked_scores(Random& random, const Dims& shape, DType dtype) {
  const std::array masks{
      -3e6, -1e9, -1e12, -3e15, -1e20, -1e25, -1e30, -1e37, lowest_of(dtype) / 8, lowest_of(dtype), -kInf};
  const auto any_mask = [&] { return rotating(masks, random.below(std::ssize(masks))); };
  const std::array chosen{any_mask(), any_mask(), any_mask(), any_mask()};
  const int64_t sizes = 1 + random.below(4);
  Array scores(shape, dtype);
  double offset = 0;
  for (int64_t i = 0; i < scores.size(); ++i) {
    const int64_t label = i % shape[2];
    if (label == 0) offset = -rotating(std::array{0.0, 0.0, -2e6, 2e6, 1e9, 1e15}, random.below(6));
    const bool masked = label < 3 && random.below(5) < 3;
    scores.set(i, masked ? chosen[random.below(sizes)] : offset + random.normal());
  }
  return scores;
}

/// Masks of one size, as `masked_fill` leaves them, or nearly so, as when they are added to the scores.
Array evenly_masked_scores(Random& random, const Dims& shape, DType dtype) {
  const double mask = rotating(std::array{-3e7, -1e9, -1e15, -1e30}, random.below(4));
  const double scale = rotating(std::array{1.0, 30.0, 3000.0}, random.below(3));
  const bool is_added = random.below(2) == 0;
  const int64_t always_masked = random.below(3);
  Array scores(shape, dtype);
  for (int64_t i = 0; i < scores.size(); ++i) {
    const int64_t label = i % shape[2];
    const double score = scale * random.normal();
    const bool masked = label == always_masked || (label < 3 && random.below(4) == 0);
    scores.set(i, masked ? mask + (is_added ? score : 0) : score);
  }
  return scores;
}

}  // namespace

void add_ctc_mask_cases(Table& table) {
  add_known(table, "offset", {2, 1, 2}, {2e6, -1e30, 2e6 + 1, -1e30});
  add_known(table, "two_sizes", {2, 1, 3}, {-1e9, -1e30, 0, 0, -1e30, 0});
  for (int64_t turn = 0; turn < 60; ++turn) {
    const DType dtype = rotating(std::array{DType::float32, DType::float64, DType::bfloat16}, turn);
    const Dims shape{3 + turn % 5, 1, turn % 4 == 0 ? 90 : 4};
    table.push_back({text("ctc/masks/", dtype, shape, "/", turn), small_if(turn < 6), [=](Trial& trial) {
                       for (int round = 0; round < 6; ++round) {
                         std::vector<int64_t> labels(1 + trial.random.below(3));
                         for (int64_t& label : labels) label = 1 + trial.random.below(2);
                         for (const auto draw : {masked_scores, evenly_masked_scores})
                           check_exactly(trial, draw(trial.random, shape, dtype), labels, round % 2 == 0);
                       }
                     }});
  }
}

}  // namespace sternway::table
