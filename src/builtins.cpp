// The one place that knows every built-in operator and back end.
#include "cpu/backend.h"
#include "ops/builtin.h"
#ifdef STERNWAY_WITH_CUDA
#include "cuda/backend.h"
#endif

namespace sternway {

void register_builtins(Registry& registry) {
  for (const auto define_operators :
       {define_ctc_loss, define_softmax, define_logsumexp, define_frame, define_concat, define_cast,
        define_assign, define_add, define_sum_rows}) {
    define_operators(registry);
  }
  cpu::register_backend(registry);
#ifdef STERNWAY_WITH_CUDA
  cuda::register_backend(registry);
#endif
}

}  // namespace sternway
