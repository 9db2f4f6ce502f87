#include "cuda/device/launcher.h"

namespace sternway::cuda {

void softmax(const KernelCall& call);
void softmax_grad(const KernelCall& call);
void log_softmax(const KernelCall& call);
void log_softmax_grad(const KernelCall& call);
void logsumexp(const KernelCall& call);
void logsumexp_grad(const KernelCall& call);
void complex_logsumexp(const KernelCall& call);
void complex_logsumexp_grad(const KernelCall& call);

void register_softmax(Registry& registry) {
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    serve<softmax>(registry, "softmax", layout, kFloatingDTypes);
    serve<softmax_grad>(registry, "softmax_grad", layout, kFloatingDTypes);
    serve<log_softmax>(registry, "log_softmax", layout, kFloatingDTypes);
    serve<log_softmax_grad>(registry, "log_softmax_grad", layout, kFloatingDTypes);
    serve<logsumexp>(registry, "logsumexp", layout, kFloatingDTypes);
    serve<logsumexp_grad>(registry, "logsumexp_grad", layout, kFloatingDTypes);
    serve<complex_logsumexp>(registry, "logsumexp", layout, kComplexDTypes);
    serve<complex_logsumexp_grad>(registry, "logsumexp_grad", layout, kComplexDTypes);
  }
}

}  // namespace sternway::cuda
