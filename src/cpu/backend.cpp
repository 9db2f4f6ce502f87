#include "cpu/backend.h"

namespace sternway::cpu {

void register_backend(Registry& /*registry*/) {}

}  // namespace sternway::cpu
