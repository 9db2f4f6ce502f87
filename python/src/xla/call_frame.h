#pragma once

#include <vector>

#include "sternway/operator.h"
#include "xla/ffi.h"

namespace sternway::xla {

/// Throws DeviceError unless XLA's interface is of a version, and its structs of sizes, that `ffi.h`
/// describes.
void check_interface(const CallFrame& frame);

/// Answers XLA's question about the handler's version, if that is what this call is.
bool describe_handler(const CallFrame& frame);

/// The buffers as tensors on `device`, each with its first `batch_rank` axes merged into one.
std::vector<Tensor> tensors_of(const Buffers& buffers, Device device, int batch_rank);

/// The GPU that the program runs on, and XLA's stream there.
Context cuda_context(const CallFrame& frame);

/// What the attributes of a call ask for.
struct Request {
  Operator op;
  Attributes attributes;
  /// How many leading axes of every buffer are the batch.
  int batch_rank;
  /// False under a `shard_map` over several devices, where the others would wait for one that failed.
  bool may_raise;
};

Request request_of(const CallFrame& frame);

}  // namespace sternway::xla
