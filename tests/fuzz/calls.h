#pragma once

#include <functional>

#include "operands.h"

namespace sternway::fuzz {

/// One operator with its arguments bound. `out` is empty, or has a tensor for each result.
using Call = std::function<TensorArray(const TensorArray& out)>;

/// Chooses an operator and makes its arguments. Throws `Error` if the library refuses to make one of them.
Call choose_call(Operands& make);

}  // namespace sternway::fuzz
