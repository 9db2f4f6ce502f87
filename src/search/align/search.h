#pragma once

#include "search/align/plan.h"
#include "search/steps.h"

namespace sternway::search::align {

/// Aligns one sequence, and writes its path, spans and score. `memory` has `plan.bytes`. All three arguments
/// must outlive the search.
Steps find_path(const Task& task, const Plan& plan, std::byte* memory);

}  // namespace sternway::search::align
