#pragma once

#include <functional>

#include "arguments.h"

namespace sternway::python {

/// The `progress` option of a long call, from a Python function or None, which must outlive it. Either way it
/// runs the signal handlers, so that Ctrl-C ends the call.
std::function<void(double)> to_progress(const Argument& argument, nb::handle progress);

}  // namespace sternway::python
