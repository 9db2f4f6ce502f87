#pragma once

#include <cuda_runtime.h>

#include "runtime/device_runtime.h"

namespace sternway::cuda {

int multiprocessor_count(const Context& context);
/// The most that a block can ask for.
int shared_memory_limit(const Context& context);

inline cudaStream_t stream_of(const Context& context) { return static_cast<cudaStream_t>(context.stream); }

}  // namespace sternway::cuda
