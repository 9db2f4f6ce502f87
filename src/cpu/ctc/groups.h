#pragma once

// Gathers a batch's short sequences into the groups of loops/group.h.
#include <span>

#include "cpu/ctc/sequence.h"

namespace sternway::cpu {

template <class T>
struct CtcTask {
  CtcSequence<T> sequence;
  bool solved;
  double loss;
};

/// Solves those tasks that gain from a group and stay in its range, as `CtcSequence::solve` would. Which they
/// are does not depend on the number of threads. `T` is not double.
template <class T>
void solve_in_groups(std::span<CtcTask<T>> tasks, const CtcOptions& options, const Context& context);

}  // namespace sternway::cpu
