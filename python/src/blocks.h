#pragma once

// What the `with` blocks of the calling thread say about its calls.
#include <vector>

#include "arguments.h"
#include "sternway/context.h"

namespace sternway::python {

/// A `with sw.stream(...)` or `with _hosted(...)` block.
struct Block {
  Device device;
  void* stream = nullptr;
  /// A Python function from a number of bytes to an object with `data_ptr()`, or null.
  std::shared_ptr<void> allocate{};
};

struct ThreadState {
  /// The innermost last.
  std::vector<std::shared_ptr<const Block>> blocks;
  /// How many `no_grad` blocks are open.
  int no_grad_depth = 0;
};

ThreadState& thread_state();

/// The innermost block of this thread for `device`, or null.
const Block* block_for(Device device);

Context context_of(const Block& block);

/// The stream with the integer handle `number`; both of CUDA's numbers for the default stream give null.
void* stream_numbered(std::int64_t number);

/// Keeps the Python object that owns `stream` until the process ends: tensors and cached memory remember
/// their stream for longer than its owner can know.
void retain_stream(void* stream, nb::handle owner);

}  // namespace sternway::python
