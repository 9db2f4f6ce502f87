#pragma once

#include "runtime/registry.h"

namespace sternway::cpu {

void register_backend(Registry& registry);

void register_assign(Registry& registry);
void register_cast(Registry& registry);
void register_concat(Registry& registry);
void register_ctc_loss(Registry& registry);
void register_frame(Registry& registry);
void register_overlap_add(Registry& registry);
void register_softmax(Registry& registry);
void register_sums(Registry& registry);

}  // namespace sternway::cpu
