#include "cuda/backend.h"

#include "cuda/device/runtime.h"
#include "cuda/device/status.h"
#include "cuda/kernels.h"

namespace sternway::cuda {
namespace {

template <Kernel Launcher>
void on_device(const KernelCall& call) {
  const DeviceGuard guard(call.context.device.index);
  Launcher(call);
}

}  // namespace

void register_backend(Registry& registry) {
  registry.add_runtime(Backend::cuda, runtime());
  const auto serve = [&](std::string_view op, Layout layout, std::span<const DType> dtypes, Kernel kernel) {
    registry.add_kernel(op, Backend::cuda, layout, dtypes, kernel);
  };
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    serve("ctc_loss", layout, kFloatingDTypes, on_device<ctc_loss>);
    serve("ctc_loss_and_grad", layout, kFloatingDTypes, on_device<ctc_loss>);
    serve("ctc_loss_grad", layout, kFloatingDTypes, on_device<ctc_loss_grad>);
    serve("softmax", layout, kFloatingDTypes, on_device<softmax>);
    serve("softmax_grad", layout, kFloatingDTypes, on_device<softmax_grad>);
    serve("log_softmax", layout, kFloatingDTypes, on_device<log_softmax>);
    serve("log_softmax_grad", layout, kFloatingDTypes, on_device<log_softmax_grad>);
    serve("logsumexp", layout, kFloatingDTypes, on_device<logsumexp>);
    serve("logsumexp_grad", layout, kFloatingDTypes, on_device<logsumexp_grad>);
  }
  const auto numeric = std::span(kAllDTypes).subspan(1);
  serve("frame", Layout::dense, kAllDTypes, on_device<frame>);
  serve("frame_grad", Layout::dense, numeric, on_device<overlap_add>);
  serve("overlap_add", Layout::dense, numeric, on_device<overlap_add>);
  serve("concat", Layout::any, kAllDTypes, on_device<concat>);
  serve("concat_grad", Layout::any, kAllDTypes, on_device<split>);
  serve("split", Layout::any, kAllDTypes, on_device<split>);
  serve("cast", Layout::any, kAllDTypes, on_device<cast>);
  serve("assign", Layout::any, kAllDTypes, on_device<assign>);
  serve("add", Layout::dense, kFloatingDTypes, on_device<add>);
  serve("sum_rows", Layout::dense, kAllDTypes, on_device<sum_rows>);
}

}  // namespace sternway::cuda
