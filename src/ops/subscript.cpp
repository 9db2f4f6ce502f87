#include "sternway/subscript.h"

#include "autograd/tape.h"
#include "base/check.h"
#include "sternway/ops.h"

namespace sternway {
namespace {

/// A tensor on the same storage, off the tape.
Tensor part_of(const Tensor& x, std::span<const Subscript> axes) {
  constexpr std::string_view kOp = "subscript";
  if (x.layout() != Layout::dense) fail<TypeError>(kOp, "x is ", x.layout(), ", but must be dense");
  if (std::ssize(axes) > x.rank())
    fail(kOp, "there are ", axes.size(), " subscripts, but x has shape ", x.shape());
  Tensor part = x.detach();
  View& view = detail::TensorAccess::data(part)->view;
  view.shape = view.strides = {};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t extent = x.shape()[axis];
    const int64_t stride = x.view().strides[axis];
    const auto [start, count, step] = axis < std::ssize(axes) ? axes[axis] : Subscript{0, extent};
    const int64_t steps = count.value_or(1) - 1;
    int64_t last = 0;
    const bool overflows =
        __builtin_mul_overflow(steps, step, &last) || __builtin_add_overflow(last, start, &last);
    if (steps < -1 || step == 0 ||
        (steps >= 0 && (overflows || std::min(start, last) < 0 || std::max(start, last) >= extent))) {
      fail(kOp, steps + 1, " elements from ", start, " in steps of ", step, " do not fit axis ", axis,
           " of shape ", x.shape());
    }
    if (steps >= 0 && x.numel() > 0 && x.device() != kMeta)
      view.offset += start * stride * size_of(view.dtype);
    if (!count) continue;
    view.shape.push_back(*count);
    view.strides.push_back(steps > 0 ? stride * step : stride);
  }
  return part;
}

struct Selection {
  std::vector<Subscript> axes;
};

void subscript_gradient(const Backward& call) {
  static const detail::UnaryRule rule("subscript_grad", [](const Backward& second) {
    second.input_grads[0] = subscript(second.output_grads[0], second.attributes.as<Selection>().axes);
  });
  const Tensor& upstream = call.output_grads[0];
  const Tensor whole = Tensor::zeros(call.inputs[0].shape(), upstream.dtype(), upstream.device());
  assign(upstream.detach(), part_of(whole, call.attributes.as<Selection>().axes));
  call.input_grads[0] = rule.recorded(upstream, call.attributes, whole);
}

}  // namespace

Tensor subscript(const Tensor& x, std::span<const Subscript> axes) {
  static const detail::UnaryRule rule("subscript", subscript_gradient);
  Tensor part = part_of(x, axes);
  if (!x.requires_grad() || !detail::is_recording()) return part;
  // A write through a view would change `x` without changing its place on the tape.
  part = assign(part);
  detail::TensorAccess::data(part)->storage->writable = false;
  return rule.recorded(x, Attributes(Selection{{axes.begin(), axes.end()}}), part);
}

}  // namespace sternway
