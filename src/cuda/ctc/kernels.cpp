#include "cuda/device/launcher.h"

namespace sternway::cuda {

void ctc_loss(const KernelCall& call);
void ctc_loss_hvp(const KernelCall& call);
void ctc_loss_grad(const KernelCall& call);

void register_ctc(Registry& registry) {
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    serve<ctc_loss>(registry, "ctc_loss", layout, kFloatingDTypes);
    serve<ctc_loss>(registry, "ctc_loss_and_grad", layout, kFloatingDTypes);
    serve<ctc_loss_hvp>(registry, "ctc_loss_hvp", layout, kFloatingDTypes);
    serve<ctc_loss_grad>(registry, "ctc_loss_grad", layout, kFloatingDTypes);
  }
}

}  // namespace sternway::cuda
