#pragma once

#include "sternway/executor.h"

namespace sternway {

/// The library's own pool. Its threads start with the first job that needs them, and afresh after a fork.
/// It runs one job at a time; a caller that finds it busy runs its tasks itself.
Executor& default_executor();

}  // namespace sternway
