// The one list of the built-in operator families. A family `name` has `define_name` in ops/, and
// `register_name` in its folder of each back end.
#include "runtime/registry.h"

#define STERNWAY_FAMILIES(EACH) EACH(ctc) EACH(transducer) EACH(softmax) EACH(framing) EACH(copy) EACH(sums)

namespace sternway {

#define STERNWAY_DEFINE(name) void define_##name(Registry& registry);
#define STERNWAY_REGISTER(name) void register_##name(Registry& registry);

STERNWAY_FAMILIES(STERNWAY_DEFINE)

namespace cpu {
STERNWAY_FAMILIES(STERNWAY_REGISTER)
}

namespace cuda {
void register_runtime(Registry& registry);
STERNWAY_FAMILIES(STERNWAY_REGISTER)
}  // namespace cuda

void register_builtins(Registry& registry) {
#define STERNWAY_ADD(name) \
  define_##name(registry); \
  cpu::register_##name(registry);
  STERNWAY_FAMILIES(STERNWAY_ADD)
#ifdef STERNWAY_WITH_CUDA
  cuda::register_runtime(registry);
#define STERNWAY_ADD_CUDA(name) cuda::register_##name(registry);
  STERNWAY_FAMILIES(STERNWAY_ADD_CUDA)
#endif
}

}  // namespace sternway
