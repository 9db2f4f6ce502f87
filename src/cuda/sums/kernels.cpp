#include "cuda/device/launcher.h"
#include "rules/arithmetic.h"

namespace sternway::cuda {

void add(const KernelCall& call);
void subtract(const KernelCall& call);
void multiply(const KernelCall& call);
void exponential(const KernelCall& call);
void sum(const KernelCall& call);
void sum_rows(const KernelCall& call);

void register_sums(Registry& registry) {
  serve<add>(registry, "add", Layout::dense, kFloatingDTypes);
  serve<add>(registry, "add", Layout::dense, kComplexDTypes);
  serve<subtract>(registry, "tape_subtract", Layout::dense, kComputeDTypes);
  serve<multiply>(registry, "tape_multiply", Layout::dense, kComputeDTypes);
  serve<exponential>(registry, "tape_exp", Layout::dense, kComputeDTypes);
  serve<sum>(registry, "tape_sum", Layout::dense, kComputeDTypes);
  serve<sum_rows>(registry, "sum_rows", Layout::dense, kAllDTypes);
}

}  // namespace sternway::cuda
