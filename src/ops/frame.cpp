// frame, and the two sums that undo it: its gradient and overlap_add.
#include "ops/builtin.h"
#include "rules/framing.h"

namespace sternway {
namespace {

/// The signal's axis, counted from the front, for a signal of the given rank.
int checked_signal_axis(std::string_view op, const FrameAttributes& attributes, int rank) {
  const int axis = attributes.options.axis;
  if (axis < -rank || axis >= rank) {
    fail(op, "axis is ", axis, ", but the signal has ", rank, rank == 1 ? " axis" : " axes",
         "; it must be in [", -rank, ", ", rank, ")");
  }
  if (attributes.hop_length <= 0) fail(op, "hop_length is ", attributes.hop_length, ", but must be positive");
  return signal_axis(attributes.options, rank);
}

Dims framed_shape(std::string_view op, const Dims& signal, const FrameAttributes& attributes) {
  if (signal.empty() || signal.size() == kMaxRank) {
    fail(op, "x has shape ", signal, ", but must have from 1 to ", kMaxRank - 1, " axes");
  }
  const int axis = checked_signal_axis(op, attributes, signal.size());
  const int64_t length = attributes.frame_length;
  const auto [before, after] = attributes.options.pad;
  if (length <= 0) fail(op, "frame_length is ", length, ", but must be positive");
  if (before < 0 || after < 0) fail(op, "pad is (", before, ", ", after, "), but must not be negative");
  const int64_t samples = checked_size(op, 1, checked_size(op, 1, before, after), signal[axis]);
  if (length > samples) {
    fail(op, "frame_length is ", length, ", but axis ", axis, " of x (shape ", signal, ") has only ", samples,
         " samples", before + after > 0 ? " with its padding" : "");
  }

  // Kernels index the padded signal in elements, and a tile may reach a thousand hops past its end.
  checked_size(op, checked_size(op, samples, 1024), signal.product(axis + 1, signal.size()));

  const int64_t frames = 1 + (samples - length) / attributes.hop_length;
  const bool last = frames_come_last(attributes.options);
  Dims shape;
  for (int i = 0; i < signal.size(); ++i) {
    if (i == axis) shape.push_back(last ? length : frames);
    shape.push_back(i != axis ? signal[i] : last ? frames : length);
  }
  return shape;
}

void infer_frame(const Inference& call) {
  const Tensor& x = call.inputs[0];
  call.outputs[0] = {framed_shape(call.op, x.shape(), call.attributes.as<FrameAttributes>()), x.dtype()};
}

void infer_frame_grad(const Inference& call) {
  const Tensor& x = call.inputs[1];
  if (x.layout() != Layout::dense) fail<TypeError>(call.op, "x is ", x.layout(), ", but must be dense");
  check_matches(call.op, "out_grad", call.inputs[0], "frame(x)",
                {framed_shape(call.op, x.shape(), call.attributes.as<FrameAttributes>()), x.dtype()});
  call.outputs[0] = like(x);
}

/// The axis of `frames` that runs along one frame.
int length_axis(const Dims& frames, const FrameOptions& options) {
  return signal_axis(options, frames.size() - 1) + (frames_come_last(options) ? 0 : 1);
}

void infer_overlap_add(const Inference& call) {
  const Dims& framed = call.inputs[0].shape();
  const auto& attributes = call.attributes.as<FrameAttributes>();
  if (framed.size() < 2)
    fail(call.op, "x has shape ", framed, ", but needs an axis of frames and one of samples");
  const int axis = checked_signal_axis(call.op, attributes, framed.size() - 1);
  const int along = length_axis(framed, attributes.options);
  const int64_t frames = framed[along == axis ? axis + 1 : axis];
  const int64_t samples =
      frames == 0 ? 0 : checked_size(call.op, frames - 1, attributes.hop_length, framed[along]);
  Dims shape;
  for (int i = 0; i < framed.size(); ++i) {
    if (i != axis + 1) shape.push_back(i == axis ? samples : framed[i]);
  }
  call.outputs[0] = {shape, call.inputs[0].dtype()};
}

void frame_gradient(const Backward& call) {
  const auto& [length, hop, options] = call.attributes.as<FrameAttributes>();
  call.input_grads[0] = frame_grad(call.inputs[0], call.output_grads[0], length, hop, options);
}

void frame_grad_gradient(const Backward& call) {
  const auto& [length, hop, options] = call.attributes.as<FrameAttributes>();
  call.input_grads[0] = frame(call.output_grads[0], length, hop, options);
}

void overlap_add_gradient(const Backward& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& grad = call.output_grads[0];
  const auto& attributes = call.attributes.as<FrameAttributes>();
  call.input_grads[0] = x.numel() == 0 ? Tensor::empty(x.shape(), x.dtype(), grad.device())
                                       : frame(grad, x.shape()[length_axis(x.shape(), attributes.options)],
                                               attributes.hop_length, attributes.options);
}

double framed_elements(std::span<const Tensor> inputs, const Attributes& attributes) {
  const auto& [length, hop, options] = attributes.as<FrameAttributes>();
  const double samples = static_cast<double>(inputs[0].numel()) + static_cast<double>(options.pad[0]) +
                         static_cast<double>(options.pad[1]);
  return samples * static_cast<double>(length) / static_cast<double>(std::max<int64_t>(hop, 1));
}

double gap_between_frames(std::span<const Tensor> /*inputs*/, const Attributes& attributes) {
  return static_cast<double>(attributes.as<FrameAttributes>().hop_length);
}

template <auto Option>
constexpr auto kOption = member<&FrameAttributes::options, Option>;

}  // namespace

void define_framing(Registry& registry) {
  const AttributeRule length{
      .name = "frame_length", .field = member<&FrameAttributes::frame_length>, .required = true};
  const AttributeRule hop{
      .name = "hop_length", .field = member<&FrameAttributes::hop_length>, .required = true};
  const AttributeRule axis{.name = "axis", .field = kOption<&FrameOptions::axis>};
  const AttributeRule pad{.name = "pad", .field = kOption<&FrameOptions::pad>, .keyword_only = true};
  const AttributeRule frames_first{
      .name = "frames_first", .field = kOption<&FrameOptions::frames_first>, .keyword_only = true};
  define(registry,
         {.name = "frame",
          .summary = "Cuts a signal into frames, which may overlap.",
          .inputs = {{.name = "x"}},
          .outputs = {{.name = "out", .layout = ResultLayout::dense}},
          .infer = infer_frame,
          .gradient = frame_gradient,
          .attribute_rules = {length, hop, axis, pad, frames_first},
          .extra_work = framed_elements,
          .details = "Cuts [..., N] into [..., frame_length, frames], or with `frames_first` into\n"
                     "[..., frames, frame_length]. On any other axis than -1, cuts [..., N, ...] into\n"
                     "[..., frames, frame_length, ...]."});
  define(registry,
         {.name = "frame_grad",
          .summary = "The gradient of `frame`. Only the shape and dtype of `x` are used.",
          .inputs = {{.name = "out_grad", .kind = InputKind::gradient}, {.name = "x", .shape_only = true}},
          .outputs = {{.name = "x_grad", .layout = ResultLayout::dense}},
          .infer = infer_frame_grad,
          .gradient = frame_grad_gradient,
          .attribute_rules = {length, hop, axis, pad, frames_first}});
  define(registry, {.name = "overlap_add",
                    .summary = "Sums frames, laid out as `frame` gives them, into a signal.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "out", .layout = ResultLayout::dense}},
                    .infer = infer_overlap_add,
                    .gradient = overlap_add_gradient,
                    .attribute_rules = {hop, axis, frames_first},
                    .extra_work = gap_between_frames});
}

Tensor frame(const Tensor& x, int64_t frame_length, int64_t hop_length, const FrameOptions& options,
             const Tensor& out) {
  static const Operator op = find_operator("frame");
  return op({x}, Attributes(FrameAttributes{frame_length, hop_length, options}), out);
}

Tensor frame_grad(const Tensor& x, const Tensor& y_grad, int64_t frame_length, int64_t hop_length,
                  const FrameOptions& options, const Tensor& out) {
  static const Operator op = find_operator("frame_grad");
  return op({y_grad, x}, Attributes(FrameAttributes{frame_length, hop_length, options}), out);
}

Tensor overlap_add(const Tensor& x, int64_t hop_length, const OverlapAddOptions& options, const Tensor& out) {
  static const Operator op = find_operator("overlap_add");
  const FrameAttributes attributes{
      0, hop_length, {.axis = options.axis, .frames_first = options.frames_first}};
  return op({x}, Attributes(attributes), out);
}

}  // namespace sternway
