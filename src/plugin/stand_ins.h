#pragma once

// The extended dtypes on a plug-in that has no kernels for them, and may predate them.
#include "plugin/launch.h"

namespace sternway::plugin {

/// Makes the call with kernels of other dtypes. Returns false, with nothing done, if the plug-in has its own
/// kernel or if nothing can stand in for it.
bool try_stand_in(Launch& launch, Contract contract, std::span<const View> inputs,
                  std::span<const View> outputs, const void* attributes);

}  // namespace sternway::plugin
