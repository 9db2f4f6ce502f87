#include "cpu/backend.h"

namespace sternway::cpu {

void register_backend(Registry& registry) {
  register_assign(registry);
  register_cast(registry);
  register_concat(registry);
  register_ctc_loss(registry);
  register_frame(registry);
  register_overlap_add(registry);
  register_softmax(registry);
  register_sums(registry);
}

}  // namespace sternway::cpu
