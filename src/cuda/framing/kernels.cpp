#include "cuda/device/launcher.h"

namespace sternway::cuda {

void frame(const KernelCall& call);
void overlap_add(const KernelCall& call);

void register_framing(Registry& registry) {
  static_assert(kAllDTypes.front() == DType::boolean);
  const auto numeric = std::span(kAllDTypes).subspan(1);
  serve<frame>(registry, "frame", Layout::dense, kAllDTypes);
  serve<overlap_add>(registry, "frame_grad", Layout::dense, numeric);
  serve<overlap_add>(registry, "overlap_add", Layout::dense, numeric);
}

}  // namespace sternway::cuda
