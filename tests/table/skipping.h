#pragma once

// When a test program skips its run, and how it tells CTest.
#include <cstdio>
#include <cstdlib>

#include "sternway/sternway.h"

namespace sternway {

inline constexpr int kSkipped = 77;

/// Whether STERNWAY_ISA asks for loops that this build or host lacks, so that every call would be refused. It
/// then prints why.
inline bool skips_instruction_set() {
  if (std::getenv("STERNWAY_ISA") == nullptr) return false;
  try {
    instruction_set();
    return false;
  } catch (const Error& error) {
    std::fprintf(stderr, "skipped: %s\n", error.what());
    return true;
  }
}

}  // namespace sternway
