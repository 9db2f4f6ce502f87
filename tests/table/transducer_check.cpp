#include "transducer_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "transducer_reference.h"

namespace sternway::table {
namespace {

// float64 cannot add ordinary logits to a mask such as -1e30, so the reference uses a milder one. Paths that
// cross it more often than they must are still negligible, so the gradient is the same.
constexpr double kHighestMask = -1e8;
constexpr double kStandInMask = -1e4;

/// Replaces `count` logits by their log-softmax, which is NaN where that is undefined.
void normalise(double* logits, int64_t count) {
  if (count == 0) return;
  const double largest = *std::max_element(logits, logits + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(logits[i] -= largest);
  const double log_sum = std::log(sum);
  for (int64_t i = 0; i < count; ++i) logits[i] -= log_sum;
}

TransducerSequence draw_sequence(Random& random, const TransducerCase& spec, int64_t index) {
  TransducerSequence sequence{spec.frames[index], spec.classes + std::ssize(spec.options.durations), {}, {}};
  for (int64_t u = 0; u < spec.labels[index]; ++u)
    sequence.labels.push_back((spec.options.blank + spec.classes + 1 + random.below(spec.classes - 1)) %
                              spec.classes);
  sequence.logits.resize(sequence.frames * sequence.positions() * sequence.width);
  for (double& logit : sequence.logits) logit = spec.scale * random.normal();
  if (spec.edit) spec.edit(sequence, index);
  return sequence;
}

/// The sequences of a case, and where their rows lie in the logits and in their gradient.
struct Batch {
  Batch(Random& random, const TransducerCase& spec) : packed(spec.packed) {
    for (int64_t b = 0; b < std::ssize(spec.frames); ++b) {
      sequences.push_back(draw_sequence(random, spec, b));
      rows.push_back(spec.frames[b] * sequences[b].positions());
    }
    const int64_t width = spec.classes + std::ssize(spec.options.durations);
    shape = packed ? Dims{rows_before(size()), width}
                   : Dims{size(), longest(spec.frames) + spec.spare, longest(spec.labels) + 1 + spec.spare,
                          width};
  }

  int64_t size() const { return std::ssize(rows); }
  int64_t rows_before(int64_t b) const { return std::accumulate(rows.begin(), rows.begin() + b, int64_t{0}); }

  /// Calls `visit(i, j)` for each live element: i counts within the sequence and j within the batch.
  template <class Visit>
  void for_each(int64_t b, const Visit& visit) const {
    const int64_t width = sequences[b].width;
    const int64_t positions = sequences[b].positions();
    for (int64_t node = 0, first = rows_before(b); node < rows[b]; ++node) {
      const int64_t row =
          packed ? first + node : (b * shape[1] + node / positions) * shape[2] + node % positions;
      for (int64_t at = 0; at < width; ++at) visit(node * width + at, row * width + at);
    }
  }

  bool packed;
  std::vector<TransducerSequence> sequences;
  std::vector<int64_t> rows;
  Dims shape;
};

bool has_fault(const TransducerCase& spec) { return spec.fault.where != Fault::none || spec.extra_label; }

/// The loss and the gradient, for the logits as they were rounded and stored.
std::pair<Expected, Expected> truth_of_batch(const TransducerCase& spec, const Batch& batch,
                                             const Array& logits, const Dims& loss_shape,
                                             const Input& upstream) {
  const double share = spec.options.reduction == Reduction::mean ? 1 / static_cast<double>(batch.size()) : 1;
  const double flushed = least_normal_of(computed_in(spec.dtype));
  Expected loss(loss_shape);
  Expected grad(batch.shape);
  for (int64_t b = 0; b < batch.size(); ++b) {
    Approximate& total = loss.elements[loss_shape.empty() ? 0 : b];
    if (has_fault(spec) && b == 1) {
      total.value = kNaN;
      batch.for_each(b, [&](int64_t, int64_t j) { grad.elements[j] = kUnspecified; });
      continue;
    }
    TransducerSequence sequence = batch.sequences[b];
    batch.for_each(b, [&](int64_t i, int64_t j) { sequence.logits[i] = logits[j]; });
    const SequenceTruth truth = truth_of(sequence, spec.options, spec.dtype, spec.enumerate);
    if (!spec.options.zero_infinity || truth.loss.value != kInf) total.value += share * truth.loss.value;
    total.tolerance += share * truth.loss.tolerance;
    if (truth.loss.value == kInf) continue;  // its gradient is 0 under any weight
    const double weight =
        share * (upstream.defined ? upstream.array[upstream.array.shape.empty() ? 0 : b] : 1);
    batch.for_each(b, [&](int64_t i, int64_t j) {
      const auto [value, tolerance] = truth.grad[i];
      grad.elements[j] = {weight * value, std::abs(weight) * tolerance + (tolerance > 0 ? flushed : 0)};
    });
  }
  return {std::move(loss), std::move(grad)};
}

}  // namespace

SequenceTruth truth_of(const TransducerSequence& sequence, TransducerOptions options, DType dtype,
                       bool enumerate) {
  if (sequence.frames == 0) return {{sequence.labels.empty() ? 0 : kInf}, {}};
  const int64_t width = sequence.width;
  const int64_t classes = width - std::ssize(options.durations);
  const int64_t nodes = sequence.frames * sequence.positions();
  const auto uniform = [&](double loss, double grad) {
    return SequenceTruth{{loss}, std::vector<Approximate>(nodes * width, {grad})};
  };
  options.blank = (options.blank + classes) % classes;

  std::vector<double> weights = sequence.logits;
  double mask = 0;
  for (double& weight : weights) {
    if (weight > -kInf && weight < kHighestMask) mask = std::exchange(weight, kStandInMask);
  }
  for (int64_t node = 0; options.from_logits && node < nodes; ++node) {
    normalise(&weights[node * width], classes);
    normalise(weights.data() + node * width + classes, width - classes);
  }
  if (std::ranges::any_of(weights, [](double weight) { return !(weight < kInf); }))
    return uniform(kNaN, kNaN);
  auto arcs = reference::transducer_arcs(sequence.frames, sequence.labels, width, weights, options);
  double loss =
      -(enumerate ? reference::sum_by_enumeration(arcs, nodes) : reference::sum_by_recursion(arcs, nodes));
  if (mask != 0 && loss < kInf) loss += std::round(loss / -kStandInMask) * (kStandInMask - mask);
  if (rounded(loss, computed_in(dtype)) == kInf) return uniform(kInf, 0);

  // First the gradient by log-weight, and the mean over the paths of the sizes of the terms that they add up.
  SequenceTruth truth = uniform(loss, 0);
  std::vector<bool> is_taken(weights.size());
  double magnitude = 0;
  for (const reference::Arc& arc : arcs) {
    const int64_t row = arc.from * width;
    truth.grad[row + arc.token].value -= arc.posterior * (arc.is_label ? 1 + options.fastemit_lambda : 1);
    is_taken[row + arc.token] = true;
    if (arc.posterior > 0) magnitude += arc.posterior * std::abs(arc.log_weight);
    if (arc.duration < 0) continue;
    truth.grad[row + arc.duration].value -= arc.posterior;
    is_taken[row + arc.duration] = true;
  }

  // As in CTC, each arc of a path brings the error of its softmaxes, and the reference rounds a logarithm.
  const auto steps = static_cast<double>(sequence.frames + sequence.positions());
  const double epsilon = epsilon_of(computed_in(dtype));
  const double softmax_error = reference::sum_error(dtype, width);
  const double drift = epsilon_of(DType::float64) * (4 + std::sqrt(steps));
  truth.loss.tolerance = steps * softmax_error + 4 * epsilon * std::abs(loss) + 4 * drift * magnitude;
  const double bound = dtype == DType::float64 ? 4 * drift * (steps + 4 + magnitude) : kGradientBound;

  const auto add_softmax = [&](int64_t first, int64_t end, double clamp) {
    double posterior = 0;
    for (int64_t i = first; i < end; ++i) posterior -= truth.grad[i].value;
    for (int64_t i = first; i < end; ++i) {
      const double probability = options.from_logits ? std::exp(weights[i]) : 0;
      // What no arc takes is a posterior times a probability, and the latter is held to a relative error.
      const double relative = probability > 0 ? bound + softmax_error - epsilon * weights[i] : 0;
      const double untaken =
          probability > 0 ? probability * relative + least_normal_of(computed_in(dtype)) : 0;
      truth.grad[i] = {std::clamp(truth.grad[i].value + posterior * probability, -clamp, clamp),
                       is_taken[i] ? bound : std::min(bound, untaken)};
    }
  };
  for (int64_t row = 0; row < nodes * width; row += width) {
    add_softmax(row, row + classes, options.clamp.value_or(kInf));
    add_softmax(row + classes, row + width, kInf);
  }
  return truth;
}

void check_transducer(Trial& trial, const TransducerCase& spec) {
  const Batch batch(trial.random, spec);
  Array logits = poisoned(batch.shape, spec.dtype);
  for (int64_t b = 0; b < batch.size(); ++b)
    batch.for_each(b, [&](int64_t i, int64_t j) { logits.set(j, batch.sequences[b].logits[i]); });
  std::vector<TransducerSequence> labelled;
  std::vector<int64_t> label_counts;
  for (const TransducerSequence& sequence : batch.sequences) {
    labelled.push_back({sequence.frames, sequence.width, sequence.labels, {}});
    if (spec.extra_label && labelled.size() == 2) labelled[1].labels.push_back(sequence.labels[0]);
    label_counts.push_back(std::ssize(labelled.back().labels));
  }
  const TransducerOptions& options = spec.options;
  const Dims loss_shape = options.reduction == Reduction::none ? Dims{batch.size()} : Dims{};
  const std::vector<Input> inputs{
      {std::move(logits), spec.arrangement.first},
      labels_input(spec, labelled, longest(label_counts) + spec.spare),
      spec.packed && spec.implicit_lengths
          ? Input()
          : lengths_input(spec, spec.frames, Fault::input_length, spec.spare == 0),
      spec.targets == TargetForm::ragged
          ? Input()
          : lengths_input(spec, label_counts, Fault::target_length,
                          spec.targets == TargetForm::padded ? spec.spare == 0 : batch.size() == 1),
      upstream_input(trial.random, spec, loss_shape)};

  const bool is_tdt = !options.durations.empty();
  const auto logits_of = [&](const Tensor& values) {
    return spec.packed ? Ragged::from_lengths(values, {batch.rows}) : values;
  };
  const auto targets_of = [&](const TensorArray& in) {
    return spec.targets == TargetForm::ragged ? Ragged::from_lengths(in[1], {label_counts}) : in[1];
  };
  const auto loss_of = [&](const Tensor& x, const TensorArray& in, const Tensor& out) {
    return (is_tdt ? tdt_loss : rnnt_loss)(x, targets_of(in), in[2], in[3], options, out);
  };
  const auto with_form_checked = [&](const Tensor& loss, const Tensor& grad) {
    trial.expect(spec.packed ? Ragged(grad).lengths() == batch.rows : grad.layout() == Layout::dense,
                 "the gradient does not have the layout of the logits");
    return TensorArray{loss, grad};
  };
  const Call fused = [&](const TensorArray& in, const TensorArray& out) {
    const auto result = (is_tdt ? tdt_loss_and_grad : rnnt_loss_and_grad)(
        logits_of(in[0]), targets_of(in), in[2], in[3], options, {out[0], out[1]}, in[4]);
    return with_form_checked(result.loss, result.grad);
  };
  const Call loss_alone = [&](const TensorArray& in, const TensorArray& out) {
    return TensorArray{loss_of(logits_of(in[0]), in, out[0])};
  };
  const Output loss_out{loss_shape, computed_in(spec.dtype), spec.arrangement.out};
  const Output grad_out{batch.shape, spec.dtype,
                        spec.in_place ? Placement{Strides::on_first_input} : spec.arrangement.out};
  if (has_fault(spec) && trial.device == kCpu) {
    trial.expect_refusal(inputs, {loss_out, grad_out}, fused);
    trial.expect_refusal(inputs, {loss_out}, loss_alone);
    return;
  }

  // The call comes first, so that a device without the kernels does not wait for the reference.
  const std::vector<Array> both = trial.run(inputs, {loss_out, grad_out}, fused);
  const auto truth = truth_of_batch(spec, batch, inputs[0].array, loss_shape, inputs[4]);
  const bool is_nonnegative = options.from_logits && options.delay_penalty == 0 && options.sigma >= 0;
  const auto judge = [&](const char* call, const std::vector<Array>& got) {
    trial.expect_close(text(call, " loss"), got[0], truth.first);
    if (got.size() > 1) trial.expect_close(text(call, " grad"), got[1], truth.second);
    for (const double loss : got[0].values())
      trial.expect(!is_nonnegative || !(loss < 0), "a loss from logits is negative");
  };
  judge("fused", both);
  judge("plain", trial.run(inputs, {loss_out}, loss_alone));
  if (!spec.through_tape) return;
  judge("backward",
        trial.run(inputs, {{loss_shape, loss_out.dtype}, {batch.shape, spec.dtype}}, [&](auto& in, auto&) {
          const Tensor x = logits_of(in[0].set_requires_grad());
          const Tensor loss = loss_of(x, in, {});
          const bool spread = spec.upstream == Upstream::scalar && !loss_shape.empty();
          loss.backward(spread ? view_of(in[4], loss_shape, {0}) : in[4]);
          return with_form_checked(loss, x.grad());
        }));
}

}  // namespace sternway::table
