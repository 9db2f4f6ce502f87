#include "sternway/dims.h"

#include "base/check.h"

namespace sternway {

void Dims::throw_too_long() { fail("shape", "a tensor can have at most ", kMaxRank, " axes"); }

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // unsigned: the shape may not have been checked yet
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(std::max<std::int64_t>(shape[axis], 1));
  }
  return strides;
}

std::int64_t checked_bytes(std::string_view op, const Dims& shape, DType dtype) {
  if (static_cast<std::size_t>(dtype) >= kAllDTypes.size()) {
    fail<TypeError>(op, "dtype ", static_cast<int>(dtype), " is not a DType");
  }
  std::int64_t bytes = size_of(dtype);
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(op, "shape is ", shape, ", but extents must not be negative");
    empty = empty || extent == 0;
    if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)) {
      fail<MemoryError>(op, "the size of a ", dtype, " tensor of shape ", shape, " does not fit in 64 bits");
    }
  }
  return empty ? 0 : bytes;
}

}  // namespace sternway
