#include "cuda/device/launcher.h"

namespace sternway::cuda {

void assign(const KernelCall& call);
void cast(const KernelCall& call);
void concat(const KernelCall& call);
void split(const KernelCall& call);

void register_copy(Registry& registry) {
  serve<assign>(registry, "assign", Layout::any, kAllDTypes);
  serve<cast>(registry, "cast", Layout::any, kAllDTypes);
  serve<concat>(registry, "concat", Layout::any, kAllDTypes);
  serve<split>(registry, "split", Layout::any, kAllDTypes);
  serve<split>(registry, "concat_grad", Layout::any, kAllDTypes);
}

}  // namespace sternway::cuda
