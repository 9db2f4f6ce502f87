#include "base/overlap.h"
#include "ops/builtin.h"

namespace sternway {

void define_assign(Registry& registry) {
  // A kernel never sees a copy onto itself: `assign` returns first, or else it goes through a temporary.
  define(registry, {.name = "assign",
                    .summary = "A deep copy.",
                    .inputs = {{.name = "x"}},
                    .outputs = {{.name = "out"}},
                    .infer = [](const Inference& call) { call.outputs[0] = like(call.inputs[0]); },
                    .gradient = [](const Backward& call) { call.input_grads[0] = call.output_grads[0]; },
                    .takes_sparse_gradients = true});
}

Tensor assign(const Tensor& x, const Tensor& out) {
  static const Operator op = find_operator("assign");
  if (!x.defined()) return {};
  if (out.defined() && x.dtype() == out.dtype() && same_elements(x.view(), out.view()) &&
      detail::same_layout(x, out)) {
    const bool one_tensor = detail::TensorAccess::data(x) == detail::TensorAccess::data(out);
    if (one_tensor || !(x.requires_grad() || out.requires_grad())) return out;
  }
  return op({x}, {}, out);
}

TensorArray assign(const TensorArray& xs, const TensorArray& out) {
  if (!out.empty() && out.size() != xs.size()) {
    fail("assign", "out holds ", out.size(), " tensors, but x holds ", xs.size());
  }
  // Nothing is written until every pair is known to fit, and no source is read after it may have been
  // written.
  TensorArray sources = xs;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (!xs[i].defined() || !out[i].defined()) continue;
    if (detail::TensorAccess::data(xs[i]) == detail::TensorAccess::data(out[i]) &&
        detail::same_layout(xs[i], out[i]))
      continue;
    check_out("assign", out[i], like(xs[i]), xs[i].device());
  }
  ViewSet written;
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (xs[i].defined() && written.may_overlap(xs[i].view())) sources[i] = assign(xs[i]);
    if (out[i].defined()) written.insert(out[i].view());
  }
  TensorArray copies;
  for (std::size_t i = 0; i < xs.size(); ++i)
    copies.push_back(assign(sources[i], out.empty() ? Tensor() : out[i]));
  return copies;
}

}  // namespace sternway
