#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "sternway/sternway.h"

namespace sternway::unit {

using std::int64_t;
using Floats = std::vector<float>;
using Indices = std::vector<int64_t>;

/// 0, 1, 2, ... in row-major order.
Tensor ramp(const Dims& shape, DType dtype = DType::float32);
Tensor leaf(const Dims& shape);
Tensor indices(const Indices& values);
Tensor indices(const Indices& values, const Dims& shape);
inline Floats floats(const Tensor& tensor) { return tensor.to_vector<float>(); }

/// Whether `message` starts with the first part and holds all the others.
testing::AssertionResult says(const std::string& message, std::initializer_list<const char*> parts);

/// Whether `action` throws an `Exception` that `says` the parts.
template <class Exception = ValueError>
testing::AssertionResult refuses(const std::function<void()>& action,
                                 std::initializer_list<const char*> parts) {
  try {
    action();
  } catch (const Exception& error) {
    return says(error.what(), parts);
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

/// Serves the CPU from the default allocator while it lives, keeps count, and fails on request.
class WatchedAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, void* stream) override;
  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override;

  int64_t requests = 0;
  /// The number of the request that fails, counted from 0.
  int64_t failing_request = -1;
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;

 private:
  Allocator* source_ = current_context().allocator;
  ContextScope scope_{{.allocator = this}};
};

/// Calls of `operator new` on this thread so far.
int64_t heap_allocations();

}  // namespace sternway::unit
