// Resolves all forms of CTC's arguments into the arrays of sternway_ctc_attributes.
#include <cmath>

#include "plugin/launch.h"
#include "plugin/operators.h"
#include "rules/ctc/recursion.h"
#include "rules/sequences.h"

namespace sternway::plugin {
namespace {

/// Labels or lengths that the host can read. Those on the device cost a wait.
class HostIntegers {
 public:
  HostIntegers(const Context& context, const View& given) : view_(given) {
    if (!given.defined || given.device == kCpu) return;
    view_.buffer = nullptr;
    view_.offset = 0;
    if (given.numel() == 0) return;
    // All that lies between the lowest element and the highest, which needs no kernel.
    int64_t behind = 0;
    int64_t ahead = 0;
    for (int axis = 0; axis < given.rank(); ++axis)
      (given.strides[axis] < 0 ? behind : ahead) += std::abs(given.strides[axis]) * (given.shape[axis] - 1);
    const int64_t size = size_of(given.dtype);
    const View range{given.buffer, given.offset - behind * size, given.dtype,
                     given.device, {behind + 1 + ahead},         {1}};
    bytes_.resize(static_cast<std::size_t>(range.numel() * size));
    runtime_of(context.device).read(context, bytes_.data(), range);
    view_.buffer = bytes_.data();
    view_.offset = behind * size;
  }

  const View& view() const { return view_; }

 private:
  View view_;
  std::vector<std::byte> bytes_;
};

struct Batch {
  explicit Batch(std::size_t size)
      : score_starts(size),
        grad_starts(size),
        frames(size),
        capacities(size),
        label_starts(size),
        label_counts(size),
        loss_weights(size),
        grad_weights(size),
        invalid(size) {}

  void read_frames(const FrameLayout& scores, const FrameLayout& grads, const Integers& lengths) {
    for (std::size_t b = 0; b < frames.size(); ++b) {
      const auto index = static_cast<int64_t>(b);
      score_starts[b] = scores.start(index);
      grad_starts[b] = grads.start(index);
      capacities[b] = scores.capacity(index);
      const int64_t length = scores.length(index, lengths);
      invalid[b] = is_valid_length(length, capacities[b]) ? 0 : 1;
      frames[b] = invalid[b] != 0 ? capacities[b] : length;
    }
  }

  void read_labels(const TargetLayout& targets, int64_t classes, int64_t blank) {
    int64_t total = 0;
    for (int64_t sequence = 0; sequence < std::ssize(frames); ++sequence) total += targets.claimed(sequence);
    int64_t before = 0;
    for (std::size_t b = 0; b < frames.size(); ++b) {
      const auto sequence = static_cast<int64_t>(b);
      const int64_t count = targets.claimed(sequence);
      label_starts[b] = std::ssize(labels);
      bool valid = invalid[b] == 0 && targets.holds(sequence, before, total);
      if (valid && count > 0) {
        const Integers own = targets.labels_of(sequence, before);
        for (int64_t i = 0; valid && i < count; ++i) {
          valid = is_valid_label(own[i], classes, blank);
          labels.push_back(static_cast<std::int32_t>(own[i]));
        }
      }
      label_counts[b] = valid ? count : 0;
      invalid[b] = valid ? 0 : 1;
      labels.resize(static_cast<std::size_t>(label_starts[b] + label_counts[b]));
      before += count;
    }
  }

  void weigh(const CtcOptions& options) {
    for (std::size_t b = 0; b < frames.size(); ++b) {
      loss_weights[b] = loss_weight(options, std::ssize(frames), label_counts[b]);
      grad_weights[b] =
          invalid[b] != 0 ? NAN : gradient_weight(options, std::ssize(frames), frames[b], label_counts[b]);
    }
  }

  std::vector<int64_t> score_starts;
  std::vector<int64_t> grad_starts;
  std::vector<int64_t> frames;
  std::vector<int64_t> capacities;
  std::vector<int64_t> label_starts;
  std::vector<int64_t> label_counts;
  std::vector<double> loss_weights;
  std::vector<double> grad_weights;
  std::vector<std::uint8_t> invalid;
  std::vector<std::int32_t> labels;
};

sternway_ctc_attributes attributes_of(const Batch& batch, const CtcOptions& options,
                                      const FrameLayout& scores, const FrameLayout& grads) {
  return {.size = sizeof(sternway_ctc_attributes),
          .batch = scores.batch,
          .classes = scores.classes,
          .blank = blank_index(options, scores.classes),
          .from_logits = options.from_logits ? 1 : 0,
          .zero_infinity = options.zero_infinity ? 1 : 0,
          .reduced = options.reduction != Reduction::none ? 1 : 0,
          .score_frame_stride = scores.frame_stride,
          .grad_frame_stride = grads.frame_stride,
          .most_frames = *std::max_element(batch.frames.begin(), batch.frames.end()),
          .most_labels = *std::max_element(batch.label_counts.begin(), batch.label_counts.end()),
          .total_labels = std::ssize(batch.labels),
          .score_starts = batch.score_starts.data(),
          .grad_starts = batch.grad_starts.data(),
          .frames = batch.frames.data(),
          .capacities = batch.capacities.data(),
          .label_starts = batch.label_starts.data(),
          .label_counts = batch.label_counts.data(),
          .loss_weights = batch.loss_weights.data(),
          .grad_weights = batch.grad_weights.data(),
          .invalid = batch.invalid.data(),
          .labels = batch.labels.data()};
}

/// A 0-D or 1-D view as one of `count` elements.
View as_vector(View view, int64_t count) {
  view.strides = {view.rank() == 0 ? 0 : view.strides[0]};
  view.shape = {count};
  return view;
}

/// Without a frame only an empty target has a path. Each loss is 0, +inf or NaN, so weights do not matter.
template <class C>
void write_frameless_losses(Launch& launch, const Batch& batch, const CtcOptions& options, const View& loss) {
  std::vector<C> losses(static_cast<std::size_t>(loss.numel()));
  for (std::size_t b = 0; b < batch.frames.size(); ++b) {
    const double own = batch.invalid[b] != 0 ? NAN : batch.label_counts[b] > 0 ? INFINITY : 0;
    losses[options.reduction == Reduction::none ? b : 0] += static_cast<C>(reported_loss(options, own));
  }
  launch.copy(launch.uploaded(losses.data(), loss.shape, loss.dtype), loss);
}

CtcOptions options_of(const KernelCall& call, Contract contract) {
  if (contract != "ctc_loss_grad") return call.attributes.as<CtcOptions>();
  const auto& given = call.attributes.as<CtcGradOptions>();
  return {.batch_first = given.batch_first, .norm_by_times = given.norm_by_times};
}

}  // namespace

void serve_ctc(const KernelCall& call, Contract contract) {
  Launch launch(call.context);
  const bool only_scales = contract == "ctc_loss_grad";
  const bool has_grad = contract != "ctc_loss";
  const CtcOptions options = options_of(call, contract);
  const View& given = call.inputs[0];
  const auto usable = [&](const View& view) {
    const int last = view.rank() - 1;
    return !launch.needs_contiguous(contract, given.dtype) &&
           (view.strides[last] == 1 || view.shape[last] == 1);
  };
  const View scores = usable(given) ? given : launch.packed_input(given);
  const View& target = call.outputs.back();
  const View grad = !has_grad ? scores : usable(target) ? target : launch.packed_output(target);

  const FrameLayout frames = frame_layout_of(scores, options.batch_first);
  const FrameLayout grads = frame_layout_of(grad, options.batch_first);
  Batch batch(static_cast<std::size_t>(frames.batch));
  batch.read_frames(frames, grads, integers_of(HostIntegers(call.context, call.inputs[2]).view()));
  if (!only_scales) {
    const HostIntegers targets(call.context, call.inputs[1]);
    const HostIntegers lengths(call.context, call.inputs[3]);
    batch.read_labels(target_layout_of(targets.view(), lengths.view()), frames.classes,
                      blank_index(options, frames.classes));
  }
  batch.weigh(options);
  if (scores.numel() == 0) {
    return compute_dtype(given.dtype) == DType::float64
               ? write_frameless_losses<double>(launch, batch, options, call.outputs[0])
               : write_frameless_losses<float>(launch, batch, options, call.outputs[0]);
  }

  std::vector<View> inputs{scores};
  std::vector<View> outputs;
  if (!only_scales) outputs.push_back(as_vector(call.outputs[0], call.outputs[0].numel()));
  if (has_grad) {
    inputs.push_back(as_vector(call.inputs[only_scales ? 1 : 4], frames.batch));
    outputs.push_back(grad);
  }
  const sternway_ctc_attributes attributes = attributes_of(batch, options, frames, grads);
  launch.run(contract, inputs, outputs, &attributes);
  launch.finish();
}

}  // namespace sternway::plugin
