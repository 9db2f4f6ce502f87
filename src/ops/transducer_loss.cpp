// rnnt_loss and tdt_loss, and each with its gradient.
#include "ops/sequence_checks.h"
#include "ops/sequence_loss.h"
#include "rules/transducer/batch.h"

namespace sternway {
namespace {

using Options = TransducerOptions;

/// Far beyond any use, and small enough that no bonus times a length overflows.
constexpr double kLargestSetting = 1e6;

void check_setting(std::string_view op, const char* name, double value, double least) {
  if (!(value >= least && value <= kLargestSetting))
    fail(op, name, " is ", value, ", but must be from ", least, " to ", kLargestSetting);
}

void check_settings(std::string_view op, const Options& options) {
  check_setting(op, "sigma", options.sigma, -kLargestSetting);
  check_setting(op, "delay_penalty", options.delay_penalty, -kLargestSetting);
  check_setting(op, "fastemit_lambda", options.fastemit_lambda, 0);
  if (options.clamp && !(*options.clamp > 0))
    fail(op, "clamp is ", *options.clamp, ", but must be positive, or left out for no clamping");
}

void check_durations(std::string_view op, const std::vector<int64_t>& durations) {
  if (durations.size() > kMostDurations)
    fail(op, "durations has ", durations.size(), " entries, but can have at most ", kMostDurations);
  for (std::size_t i = 0; i < durations.size(); ++i) {
    if (durations[i] < 0) fail(op, "durations[", i, "] is ", durations[i], ", but must not be negative");
  }
  if (std::ranges::none_of(durations, [](int64_t frames) { return frames > 0; }))
    fail(op, "durations has no positive entry, so no path could reach the last frame");
}

NodeLayout checked_nodes(std::string_view op, const Tensor& logits, const Tensor& input_lengths) {
  const bool packed = logits.layout() == Layout::ragged;
  if (logits.rank() != (packed ? 2 : 4) || (!packed && logits.shape()[2] == 0)) {
    fail(op, "logits has shape ", logits.shape(), ", but must be ",
         packed ? "[sum T * (U+1), V] when ragged" : "[B, T, U+1, V]");
  }
  const NodeLayout nodes = node_layout_of(detail::kernel_view(logits));
  check_lengths(op, "input_lengths", input_lengths, "logits", logits, nodes.batch, nodes.frames);
  return nodes;
}

/// Checks that each sequence's rows make a lattice for its target, if its lengths can be read.
void check_lattices(const Inference& call, const NodeLayout& nodes) {
  const auto view = [&](LossInput input) { return detail::kernel_view(call.inputs[input]); };
  if (!readable(call.inputs[kTargetLengths])) return;
  const TargetLayout targets = target_layout_of(view(kTargets), view(kTargetLengths));
  const Integers frames =
      readable(call.inputs[kInputLengths]) ? integers_of(view(kInputLengths)) : Integers();
  for (int64_t sequence = 0; sequence < nodes.batch; ++sequence) {
    const int64_t labels = targets.length(sequence);
    const NodeGrid grid = nodes.grid_of(sequence, labels);
    if (nodes.holds(sequence, grid.length(sequence, frames), labels)) continue;
    if (nodes.splits == nullptr) {
      fail(call.op, "target ", sequence, " has ", labels, " labels, but logits has shape ",
           call.inputs[kLogits].shape(), "; axis 2 must be longer than each target");
    }
    fail(call.op, "sequence ", sequence, " of logits has ", nodes.rows_of(sequence), " rows, but its ",
         labels, " labels need ", labels + 1, " for each frame",
         frames.data != nullptr ? join(", and input_lengths gives it ", frames[sequence]) : "");
  }
}

void infer_loss(const Inference& call) {
  const auto& options = call.attributes.as<Options>();
  const Tensor& logits = call.inputs[kLogits];
  check_settings(call.op, options);
  const NodeLayout nodes = checked_nodes(call.op, logits, call.inputs[kInputLengths]);
  const int64_t classes = nodes.width - std::ssize(options.durations);
  if (classes < 1 && !options.durations.empty()) {
    fail(call.op, "logits has shape ", logits.shape(), ", but a row must hold the token logits and then ",
         options.durations.size(), " for the durations");
  }
  const int64_t blank = checked_blank(call.op, "logits", classes, options.blank);
  check_targets(call.op, call.inputs[kTargets], call.inputs[kTargetLengths], nodes.batch,
                {"logits", classes, blank});
  check_lattices(call, nodes);
  call.outputs[0] = checked_loss(call.op, options.reduction, nodes.batch, logits.dtype());
}

void infer_rnnt_loss(const Inference& call) {
  const auto& options = call.attributes.as<Options>();
  if (!options.durations.empty() || options.sigma != 0)
    fail(call.op, "it takes no durations or sigma; tdt_loss does");
  infer_loss(call);
}

void infer_tdt_loss(const Inference& call) {
  check_durations(call.op, call.attributes.as<Options>().durations);
  infer_loss(call);
}

/// A node of the lattice costs about as much as this many logits.
double lattice_work(std::span<const Tensor> inputs, const Attributes& /*attributes*/) {
  const Dims& shape = inputs[kLogits].shape();
  return 16 * static_cast<double>(shape.product(0, shape.size() - 1));
}

/// Completes the definition of a loss, and adds it with its `_and_grad` form.
template <auto Infer, auto LossAndGradFunction>
void define_loss(Registry& registry, OperatorDefinition definition) {
  definition.inputs = loss_inputs();
  definition.outputs = {{.name = "loss", .layout = ResultLayout::dense}};
  definition.infer = Infer;
  definition.gradient = recomputed_gradient<Options, LossAndGradFunction>;
  definition.extra_work = lattice_work;
  definition.attribute_rules.insert(
      definition.attribute_rules.end(),
      {{.name = "blank", .field = member<&Options::blank>, .keyword_only = true},
       {.name = "reduction", .field = member<&Options::reduction>, .choices = {"none", "sum", "mean"}},
       {.name = "from_logits", .field = member<&Options::from_logits>},
       {.name = "zero_infinity", .field = member<&Options::zero_infinity>},
       {.name = "fastemit_lambda", .field = member<&Options::fastemit_lambda>},
       {.name = "delay_penalty", .field = member<&Options::delay_penalty>},
       {.name = "clamp", .field = member<&Options::clamp>}});
  define(registry, definition);

  definition = with_gradient_output<Infer>(definition);
  definition.inputs[kLogits].in_place = true;
  definition.inputs[kLogits].in_place_output = 1;
  definition.details += " The gradient may overwrite the logits.";
  define(registry, definition);
}

}  // namespace

void define_transducer(Registry& registry) {
  define_loss<infer_rnnt_loss, rnnt_loss_and_grad>(
      registry,
      {.name = "rnnt_loss",
       .summary = "Minus the log-probability of each target, by a transducer (RNN-T).",
       .details =
           "`logits` is [B, T, U+1, V], or Ragged with the T * (U+1) rows of each sequence. `targets` is\n"
           "padded [B, U], concatenated, or Ragged. Missing lengths mean full length. A sequence with no\n"
           "path has loss +inf (0 with `zero_infinity`) and gradient 0."});
  define_loss<infer_tdt_loss, tdt_loss_and_grad>(
      registry,
      {.name = "tdt_loss",
       .summary = "Minus the log-probability of each target, by a token-and-duration transducer.",
       .attribute_rules = {{.name = "durations",
                            .field = member<&Options::durations>,
                            .required = true,
                            .keyword_only = true},
                           {.name = "sigma", .field = member<&Options::sigma>}},
       .details =
           "As `rnnt_loss`, but a row holds V token logits and then one logit for each of `durations`."});
}

Tensor rnnt_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                 const Tensor& target_lengths, const Options& options, const Tensor& out) {
  static const Operator op = find_operator("rnnt_loss");
  return op({logits, targets, input_lengths, target_lengths}, Attributes(options), out);
}

LossAndGrad rnnt_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                               const Tensor& target_lengths, const Options& options, const LossAndGrad& out,
                               const Tensor& loss_grad) {
  static const Operator op = find_operator("rnnt_loss_and_grad");
  return apply_with_gradient(op, {logits, targets, input_lengths, target_lengths, loss_grad},
                             Attributes(options), out);
}

Tensor tdt_loss(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const Options& options, const Tensor& out) {
  static const Operator op = find_operator("tdt_loss");
  return op({logits, targets, input_lengths, target_lengths}, Attributes(options), out);
}

LossAndGrad tdt_loss_and_grad(const Tensor& logits, const Tensor& targets, const Tensor& input_lengths,
                              const Tensor& target_lengths, const Options& options, const LossAndGrad& out,
                              const Tensor& loss_grad) {
  static const Operator op = find_operator("tdt_loss_and_grad");
  return apply_with_gradient(op, {logits, targets, input_lengths, target_lengths, loss_grad},
                             Attributes(options), out);
}

}  // namespace sternway
