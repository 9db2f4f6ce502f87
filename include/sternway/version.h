#pragma once

#include <string_view>

namespace sternway {

/// "major.minor.patch"
std::string_view version();

}  // namespace sternway
