#include "cuda/device/launcher.h"

namespace sternway::cuda {

void add(const KernelCall& call);
void sum_rows(const KernelCall& call);

void register_sums(Registry& registry) {
  serve<add>(registry, "add", Layout::dense, kFloatingDTypes);
  serve<sum_rows>(registry, "sum_rows", Layout::dense, kAllDTypes);
}

}  // namespace sternway::cuda
