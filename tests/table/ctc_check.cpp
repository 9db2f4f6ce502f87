#include "ctc_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ctc_reference.h"

namespace sternway::table {
namespace {

// float64 cannot add ordinary scores to a mask such as -1e30. Paths that cross the mask more often than they
// must are negligible at -1e4 already, so the gradient is the same there.
constexpr double kLowestMask = -1e20;
constexpr double kStandInMask = -1e4;

/// Where each sequence's frames lie in the scores and in their gradient.
class Batch {
 public:
  Batch(const CtcCase& spec, std::vector<int64_t> frames)
      : lengths(std::move(frames)), form_(spec.scores), classes_(spec.classes) {
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts_));
    const int64_t steps = longest(lengths);
    shape = form_ == ScoreForm::ragged        ? Dims{starts_.back(), classes_}
            : form_ == ScoreForm::batch_first ? Dims{size(), steps, classes_}
                                              : Dims{steps, size(), classes_};
  }

  int64_t size() const { return std::ssize(lengths); }

  /// Calls `visit(i, j)` for each live element: i counts within the sequence and j within the batch.
  template <class Visit>
  void for_each(int64_t sequence, const Visit& visit) const {
    for (int64_t t = 0; t < lengths[sequence]; ++t) {
      const int64_t row = form_ == ScoreForm::ragged        ? starts_[sequence] + t
                          : form_ == ScoreForm::batch_first ? sequence * shape[1] + t
                                                            : t * size() + sequence;
      for (int64_t c = 0; c < classes_; ++c) visit(t * classes_ + c, row * classes_ + c);
    }
  }

  Tensor in_form(const Tensor& values) const {
    return form_ == ScoreForm::ragged ? Ragged::from_lengths(values, {lengths}) : values;
  }

  std::vector<int64_t> lengths;
  Dims shape;

 private:
  ScoreForm form_;
  int64_t classes_;
  std::vector<int64_t> starts_{0};
};

Sequence draw_sequence(Random& random, const CtcCase& spec, int64_t index) {
  const int64_t classes = spec.classes;
  Sequence sequence{spec.frames[index], classes, (spec.options.blank + classes) % classes, {}, {}};
  for (int64_t i = 0, step = 0; i < spec.labels[index]; ++i) {
    if (i == 0) {
      step = random.below(classes - 1);
    } else if (classes > 2 && random.below(100) >= spec.repeat_percent) {
      step = (step + 1 + random.below(classes - 2)) % (classes - 1);
    }
    sequence.labels.push_back((sequence.blank + 1 + step) % classes);
  }
  sequence.scores.resize(sequence.frames * classes);
  for (double& score : sequence.scores) score = spec.scale * random.normal();
  if (spec.edit) spec.edit(sequence, index);
  return sequence;
}

double weight_of(const Input& upstream, const CtcCase& spec, int64_t sequence, int64_t frames) {
  const double weight = upstream.defined ? upstream.array[upstream.array.shape.empty() ? 0 : sequence] : 1;
  return spec.options.norm_by_times ? weight / static_cast<double>(frames) : weight;
}

struct BatchTruth {
  Expected loss;
  Expected grad;
};

BatchTruth truth_of_batch(const CtcCase& spec, const Batch& batch, const std::vector<Sequence>& sequences,
                          const Dims& loss_shape, const Input& upstream) {
  const CtcOptions& options = spec.options;
  const double least_normal = least_normal_of(computed_in(spec.dtype));
  BatchTruth truth{Expected(loss_shape), Expected(batch.shape)};
  for (int64_t b = 0; b < batch.size(); ++b) {
    auto [loss, grad] = truth_of(sequences[b], spec.dtype, options.from_logits, spec.enumerate);
    if (options.zero_infinity && loss.value == kInf) loss = {};
    const bool faulty = spec.fault.where != Fault::none && b == 1;
    const int64_t divisor = std::max<int64_t>(std::ssize(sequences[b].labels), 1) * batch.size();
    const double share = options.reduction == Reduction::mean ? 1 / static_cast<double>(divisor) : 1;
    Approximate& total = truth.loss.elements[loss_shape.empty() ? 0 : b];
    total.value += faulty ? kNaN : share * loss.value;
    total.tolerance += share * loss.tolerance;

    const double weight = share * weight_of(upstream, spec, b, batch.lengths[b]);
    batch.for_each(b, [&, &unit = grad](int64_t i, int64_t j) {
      const double flushed = unit[i].tolerance > 0 ? least_normal : 0;
      const bool is_zero = unit[i].value == 0 && unit[i].tolerance == 0;
      truth.grad.elements[j] =
          faulty    ? kUnspecified
          : is_zero ? Approximate{}
                    : Approximate{weight * unit[i].value, std::abs(weight) * unit[i].tolerance + flushed};
    });
  }
  return truth;
}

/// The slope from the reference's gradient, and the product from central differences of it.
BatchTruth hessian_truth(const CtcCase& spec, const Batch& batch, const std::vector<Sequence>& sequences,
                         const Dims& loss_shape, const Input& upstream, const Array& vector) {
  constexpr double kStep = 0x1p-15;
  CtcCase exact = spec;
  exact.dtype = DType::float64;
  const auto gradient_at = [&](double step, const Input& weights) {
    std::vector<Sequence> moved = sequences;
    for (int64_t b = 0; b < batch.size(); ++b) {
      batch.for_each(b, [&](int64_t i, int64_t j) {
        double& score = moved[b].scores[i];
        score = (score > -kInf && score < 100 * kStandInMask ? kStandInMask : score) + step * vector[j];
      });
    }
    return truth_of_batch(exact, batch, moved, loss_shape, weights).grad.elements;
  };
  const auto ahead = gradient_at(kStep, upstream);
  const auto behind = gradient_at(-kStep, upstream);
  const auto grad = gradient_at(0, {});
  BatchTruth truth{Expected(loss_shape), Expected(batch.shape)};
  for (int64_t b = 0; b < batch.size(); ++b) {
    // Means grow as the root of the frames, and so does the walk of their roundings. The second term is the
    // error of the differences themselves.
    const auto frames = static_cast<double>(batch.lengths[b]);
    const double bound = (epsilon_of(computed_in(spec.dtype)) + 2e-8) * (32 + frames);
    const double weight = std::abs(weight_of(upstream, spec, b, batch.lengths[b]));
    Approximate& slope = truth.loss.elements[loss_shape.empty() ? 0 : b];
    slope.tolerance += 4 * bound;
    batch.for_each(b, [&](int64_t /*i*/, int64_t j) {
      slope.value += grad[j].value * vector[j];
      const double value = (ahead[j].value - behind[j].value) / (2 * kStep);
      truth.grad.elements[j] = {value, grad[j].tolerance == 0 ? 0 : bound * (weight + std::abs(value))};
    });
  }
  return truth;
}

}  // namespace

int64_t frames_needed(const std::vector<int64_t>& labels) {
  int64_t frames = std::ssize(labels);
  for (std::size_t i = 1; i < labels.size(); ++i) frames += labels[i] == labels[i - 1] ? 1 : 0;
  return frames;
}

SequenceTruth truth_of(const Sequence& sequence, DType dtype, bool from_logits, bool enumerate) {
  const int64_t frames = sequence.frames;
  const int64_t classes = sequence.classes;
  SequenceTruth truth{{}, std::vector<Approximate>(sequence.scores.size())};
  reference::Lattice lattice{frames, classes, sequence.blank, sequence.labels, sequence.scores};

  std::vector<bool> in_target(classes);
  in_target[sequence.blank] = true;
  for (const int64_t label : sequence.labels) in_target[label] = true;

  // The best score among each frame's target classes is taken out first, so that neither a common offset nor
  // a huge class outside the target costs digits.
  double taken_out = 0;
  double taken_magnitude = 0;
  double outside_lead = 0;
  std::vector<double> peaks(frames);
  std::vector<double> sums(frames);
  std::vector<double> gaps(sequence.scores.size());
  std::vector<double> exponentials(gaps.size());
  for (int64_t t = 0, i = 0; t < frames; ++t) {
    double* const row = &lattice.log_weights[t * classes];
    const double largest = *std::max_element(row, row + classes);
    const bool spoilt = std::any_of(row, row + classes, [](double score) { return !(score < kInf); });
    if (spoilt || (from_logits && largest == -kInf)) {
      return {{kNaN}, std::vector<Approximate>(sequence.scores.size(), {kNaN})};
    }
    for (int64_t c = 0; c < classes; ++c, ++i) {
      if (from_logits) sums[t] += exponentials[i] = std::exp(gaps[i] = row[c] - largest);
      if (!in_target[c]) row[c] = -kInf;
    }
    const double peak = peaks[t] = *std::max_element(row, row + classes);
    if (peak == -kInf) continue;
    for (int64_t c = 0; c < classes; ++c) row[c] -= peak;
    const double term = from_logits ? (peak - largest) - std::log(sums[t]) : peak;
    taken_out += term;
    taken_magnitude += std::abs(term);
    // A kernel may shift by that class in float64, as long as an exponent holds the difference.
    outside_lead += std::min(largest - peak, 0x1p25);
  }
  const auto sum_paths = enumerate ? reference::sum_by_enumeration : reference::sum_by_recursion;
  reference::PathSum paths = sum_paths(lattice);
  const double epsilon = epsilon_of(computed_in(dtype));
  const double softmax_error = reference::sum_error(dtype, classes);
  const auto steps = static_cast<double>(frames);
  // What a float64 logarithm loses when it is rounded once per frame; beside float32 that is nothing.
  const double drift = epsilon_of(DType::float64) * (4 + std::sqrt(steps));
  // Each frame brings the error of one softmax, and the terms of the loss are rounded a few times.
  truth.loss = {-paths.log_total - taken_out,
                steps * softmax_error +
                    (4 * epsilon + drift) * (taken_magnitude + std::abs(paths.log_total)) +
                    drift * outside_lead};

  // Like any infinite loss, one that is too large for its dtype has no gradient.
  if (rounded(truth.loss.value, computed_in(dtype)) == kInf) return {{kInf}, truth.grad};

  if (paths.log_total < kLowestMask) {
    for (int64_t i = 0; i < std::ssize(gaps); ++i) {
      double& weight = lattice.log_weights[i];
      if (weight > -kInf && weight < kLowestMask) weight = kStandInMask - peaks[i / classes];
    }
    paths = sum_paths(lattice);
  }

  const double bound =
      dtype == DType::float64 ? 4 * drift * (steps + 4 + std::abs(paths.log_total)) : kGradientBound;
  const double flushed = least_normal_of(computed_in(dtype));
  for (int64_t t = 0, i = 0; t < frames; ++t) {
    for (int64_t c = 0; c < classes; ++c, ++i) {
      const double probability = from_logits ? exponentials[i] / sums[t] : 0;
      // Outside the target the gradient is a softmax, which is held to a relative error.
      const double softmax_bound =
          from_logits && gaps[i] > -kInf ? probability * (softmax_error - epsilon * gaps[i]) + flushed : 0;
      truth.grad[i] = {probability - paths.posterior[i], in_target[c] ? bound : softmax_bound};
    }
  }
  return truth;
}

void check_ctc(Trial& trial, const CtcCase& spec) {
  std::vector<Sequence> sequences;
  std::vector<int64_t> frames;
  std::vector<int64_t> label_counts;
  for (int64_t b = 0; b < std::ssize(spec.frames); ++b) {
    sequences.push_back(draw_sequence(trial.random, spec, b));
    frames.push_back(sequences[b].frames);
    label_counts.push_back(std::ssize(sequences[b].labels));
  }
  const Batch batch(spec, frames);
  Array scores = poisoned(batch.shape, spec.dtype);
  for (int64_t b = 0; b < batch.size(); ++b) {
    batch.for_each(b, [&](int64_t i, int64_t j) { scores.set(j, sequences[b].scores[i]); });
  }
  CtcOptions options = spec.options;
  options.batch_first = spec.scores == ScoreForm::batch_first;
  const Dims loss_shape = options.reduction == Reduction::none ? Dims{batch.size()} : Dims{};
  const std::vector<Input> inputs{
      {std::move(scores), spec.arrangement.first},
      labels_input(spec, sequences, longest(label_counts)),
      spec.scores == ScoreForm::ragged ? Input() : lengths_input(spec, frames, Fault::input_length, true),
      spec.targets == TargetForm::ragged
          ? Input()
          : lengths_input(spec, label_counts, Fault::target_length,
                          spec.targets == TargetForm::padded || batch.size() == 1),
      upstream_input(trial.random, spec, loss_shape)};
  // The reference sees the scores as they were rounded and stored.
  for (int64_t b = 0; b < batch.size(); ++b) {
    batch.for_each(b, [&](int64_t i, int64_t j) { sequences[b].scores[i] = inputs[0].array[j]; });
  }

  const auto targets_of = [&](const TensorArray& in) {
    return spec.targets == TargetForm::ragged ? Ragged::from_lengths(in[1], {label_counts}) : in[1];
  };
  const auto with_form_checked = [&](const Tensor& loss, const Tensor& grad) {
    trial.expect(
        spec.scores == ScoreForm::ragged ? Ragged(grad).lengths() == frames : grad.layout() == Layout::dense,
        "the gradient does not have the layout of the scores");
    return TensorArray{loss, grad};
  };
  const Call fused = [&](const TensorArray& in, const TensorArray& out) {
    const auto result = ctc_loss_and_grad(batch.in_form(in[0]), targets_of(in), in[2], in[3], options,
                                          {out[0], out[1]}, in[4]);
    return with_form_checked(result.loss, result.grad);
  };
  const Call loss_alone = [&](const TensorArray& in, const TensorArray& out) {
    return TensorArray{ctc_loss(batch.in_form(in[0]), targets_of(in), in[2], in[3], options, out[0])};
  };
  const Output loss_out{loss_shape, computed_in(spec.dtype), spec.arrangement.out};
  const Output grad_out{batch.shape, spec.dtype, spec.arrangement.out};
  if (spec.hessian) {
    Array vector = poisoned(batch.shape, spec.dtype);
    for (int64_t b = 0; b < batch.size(); ++b)
      batch.for_each(b, [&](int64_t, int64_t j) { vector.set(j, trial.random.normal()); });
    std::vector<Input> with_vector = inputs;
    with_vector.emplace_back(vector, integer_placement(spec));
    const auto got = trial.run(with_vector, {loss_out, grad_out}, [&](auto& in, auto& out) {
      const auto result = ctc_loss_hvp(batch.in_form(in[0]), in[5], targets_of(in), in[2], in[3], options,
                                       {out[0], out[1]}, in[4]);
      return with_form_checked(result.slope, result.product);
    });
    const BatchTruth truth = hessian_truth(spec, batch, sequences, loss_shape, inputs[4], vector);
    trial.expect_close("slope", got[0], truth.loss);
    return trial.expect_close("product", got[1], truth.grad);
  }
  if (spec.fault.where != Fault::none && trial.device == kCpu) {
    trial.expect_refusal(inputs, {loss_out, grad_out}, fused);
    trial.expect_refusal(inputs, {loss_out}, loss_alone);
    return;
  }

  const BatchTruth truth = truth_of_batch(spec, batch, sequences, loss_shape, inputs[4]);
  const auto judge = [&](const char* call, const std::vector<Array>& got) {
    trial.expect_close(text(call, " loss"), got[0], truth.loss);
    if (got.size() > 1) trial.expect_close(text(call, " grad"), got[1], truth.grad);
    for (const double loss : got[0].values())
      trial.expect(!options.from_logits || !(loss < 0), "a loss from logits is negative");
  };
  judge("ctc_loss_and_grad", trial.run(inputs, {loss_out, grad_out}, fused));
  judge("ctc_loss", trial.run(inputs, {loss_out}, loss_alone));
  if (!spec.through_tape) return;
  judge("backward",
        trial.run(inputs, {{loss_shape, loss_out.dtype}, {batch.shape, spec.dtype}}, [&](auto& in, auto&) {
          const Tensor logits = batch.in_form(in[0].set_requires_grad());
          const Tensor loss = ctc_loss(logits, targets_of(in), in[2], in[3], options);
          const bool spread = spec.upstream == Upstream::scalar && !loss_shape.empty();
          loss.backward(spread ? view_of(in[4], loss_shape, {0}) : in[4]);
          return with_form_checked(loss, logits.grad());
        }));
}

void check_ctc_loss_grad(Trial& trial, const CtcCase& spec) {
  const Batch batch(spec, spec.frames);
  Array saved = poisoned(batch.shape, spec.dtype);
  for (int64_t b = 0; b < batch.size(); ++b) {
    batch.for_each(b, [&](int64_t, int64_t j) { saved.set(j, j % 3 == 1 ? 0 : trial.random.normal()); });
  }
  const std::vector<Input> inputs{{std::move(saved), spec.arrangement.first},
                                  upstream_input(trial.random, spec, {batch.size()}),
                                  spec.scores == ScoreForm::ragged
                                      ? Input()
                                      : lengths_input(spec, spec.frames, Fault::input_length, true)};
  const auto got =
      trial.run(inputs, {{batch.shape, spec.dtype, spec.arrangement.out}}, [&](auto& in, auto& out) {
        const CtcGradOptions options{spec.scores == ScoreForm::batch_first, spec.options.norm_by_times};
        return TensorArray{ctc_loss_grad(batch.in_form(in[0]), in[1], in[2], options, out[0])};
      });
  Expected expected(batch.shape);
  for (int64_t b = 0; b < batch.size(); ++b) {
    batch.for_each(b, [&](int64_t, int64_t j) {
      if (inputs[0].array[j] == 0) return;  // under any weight
      const double value = inputs[0].array[j] * weight_of(inputs[1], spec, b, spec.frames[b]);
      // A reciprocal and two products.
      expected.elements[j] = {value, 2 * epsilon_of(computed_in(spec.dtype)) * std::abs(value)};
    });
  }
  trial.expect_close("grad", got[0], expected);
}

}  // namespace sternway::table
