#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "sternway/tensor.h"

namespace sternway {

/// `count` elements of an axis, from `start` on and `step` apart. Without a count it is the one element at
/// `start`, and the axis is dropped.
struct Subscript {
  std::int64_t start = 0;
  std::optional<std::int64_t> count{};
  std::int64_t step = 1;
};

/// Part of a dense tensor, by a subscript for each of its first axes. It shares the memory of `x`, unless the
/// tape records it; then it is a read-only copy.
Tensor subscript(const Tensor& x, std::span<const Subscript> axes);

}  // namespace sternway
