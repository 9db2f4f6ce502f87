#include "support.h"

#include <cstdlib>
#include <new>
#include <numeric>

namespace {
thread_local std::int64_t allocations = 0;
}

void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace sternway::unit {

int64_t heap_allocations() { return allocations; }

Tensor ramp(const Dims& shape, DType dtype) {
  std::vector<double> values(shape.product());
  std::iota(values.begin(), values.end(), 0);
  return cast(Tensor::from_values(values, shape), dtype);
}

Tensor leaf(const Dims& shape) { return ramp(shape).set_requires_grad(); }

Tensor indices(const Indices& values) { return Tensor::from_values(values); }

Tensor indices(const Indices& values, const Dims& shape) { return Tensor::from_values(values, shape); }

testing::AssertionResult says(const std::string& message, std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    if (part == *parts.begin() ? message.starts_with(part) : message.find(part) != std::string::npos)
      continue;
    return testing::AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
  }
  return testing::AssertionSuccess();
}

void* WatchedAllocator::allocate(std::size_t bytes, void* stream) {
  if (requests++ == failing_request) throw MemoryError("the test's allocator is empty");
  void* const buffer = source_->allocate(bytes, stream);
  live_bytes += bytes;
  peak_bytes = std::max(peak_bytes, live_bytes);
  return buffer;
}

void WatchedAllocator::deallocate(void* buffer, std::size_t bytes, void* stream) noexcept {
  live_bytes -= bytes;
  source_->deallocate(buffer, bytes, stream);
}

}  // namespace sternway::unit
