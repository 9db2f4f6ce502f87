#include "runtime/staging.h"

#include "runtime/registry.h"

namespace sternway {
namespace {

void run_on_views(const detail::OperatorEntry& op, const Context& context, const View& source,
                  const View& target) {
  if (target.numel() == 0) return;
  const Kernel kernel = op.find(context.device.backend, Layout::dense, source.dtype);
  if (kernel == nullptr) op.fail_for_missing_kernel(context.device.backend, Layout::dense, source.dtype);
  kernel({context, {&source, 1}, {&target, 1}, Attributes()});
}

}  // namespace

void copy_view(const Context& context, const View& source, const View& target) {
  static const detail::OperatorEntry& assign = Registry::instance().entry("assign");
  run_on_views(assign, context, source, target);
}

void cast_view(const Context& context, const View& source, const View& target) {
  static const detail::OperatorEntry& cast = Registry::instance().entry("cast");
  run_on_views(cast, context, source, target);
}

View scratch_like(Scratch& scratch, const View& view) {
  View result = view;
  result.buffer = scratch.take<std::byte>(view.numel() * size_of(view.dtype));
  result.offset = 0;
  result.strides = contiguous_strides(view.shape);
  return result;
}

View packed(const Context& context, Scratch& scratch, const View& input) {
  if (input.is_contiguous()) return input;
  const View copy = scratch_like(scratch, input);
  copy_view(context, input, copy);
  return copy;
}

}  // namespace sternway
