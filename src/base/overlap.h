#pragma once

#include "sternway/view.h"

namespace sternway {

/// True if both views put every element at the same address and have elements of one size.
bool same_elements(const View& a, const View& b);

/// False only if the views certainly share no byte.
bool may_overlap(const View& a, const View& b);

/// False only if every index of the view certainly has an element of its own.
bool may_overlap_itself(const View& view);

}  // namespace sternway
