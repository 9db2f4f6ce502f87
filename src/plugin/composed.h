#pragma once

#include "plugin/launch.h"

namespace sternway::plugin {

/// Does the work of a slice kernel of plugin.h, on the views that it would get, with basic kernels. Only the
/// last step writes the output, so it may be an input, and is untouched if an earlier step fails.
void compose(Launch& launch, Contract contract, std::span<const View> inputs, const View& output, bool safe);

}  // namespace sternway::plugin
