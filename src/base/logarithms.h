#pragma once

namespace sternway {

inline constexpr double kLn2 = 0.693147180559945309417;
inline constexpr double kLog2E = 1.442695040888963407360;

}  // namespace sternway
