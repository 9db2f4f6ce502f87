#pragma once

#include "cuda/device/reduce.cuh"
#include "rules/sequences.h"

namespace sternway::cuda {

/// The labels of all earlier sequences, or more than the capacity if one of their lengths is out of range.
/// The whole block calls it, and uses that `slot` of its shared memory.
__device__ inline int64_t labels_before(const TargetLayout& targets, int64_t index, int slot) {
  if (targets.splits != nullptr) return targets.splits[index];
  int64_t before = 0;
  for (int64_t i = thread_index(); i < index; i += block_threads()) before += targets.claimed(i);
  return reduce_group(before, block_threads(), slot, int64_t{0}, Sum());
}

}  // namespace sternway::cuda
