#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "sternway/device.h"
#include "sternway/dims.h"
#include "sternway/dtype.h"

namespace sternway {

/// How the rows of a tensor (its axis 0) are to be read. `any` is only for registering a kernel.
enum class Layout : std::uint8_t { dense, ragged, selected_rows, any };

std::string_view name_of(Layout layout);

/// Elements that somebody else owns: what a kernel sees of a tensor.
struct View {
  /// A pointer on the CPU and on CUDA; kept apart from `offset` because other devices have opaque handles.
  void* buffer = nullptr;
  /// Bytes from `buffer` to the element whose indices are all zero.
  std::int64_t offset = 0;
  DType dtype = DType::float32;
  Device device{};
  Dims shape{};
  /// In elements; zero and negative strides are allowed.
  Dims strides{};
  /// For a ragged value, the first row of each outermost sequence and then the row count, in host memory.
  std::span<const std::int64_t> sequence_splits{};
  /// For a row-sparse value, the row that each of its own stands for, in host memory, and the dense row
  /// count.
  std::span<const std::int64_t> selected_rows{};
  std::int64_t height = 0;
  /// False for an optional input that was left out, and for an output that is not needed.
  bool defined = true;

  int rank() const { return shape.size(); }
  std::int64_t numel() const { return shape.product(); }

  /// The first element, unchecked.
  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(static_cast<void*>(static_cast<std::byte*>(buffer) + offset));
  }

  /// True when the elements lie in row-major order with no gaps.
  bool is_contiguous() const {
    std::int64_t expected = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != expected) return numel() == 0;
      expected *= shape[axis];
    }
    return true;
  }
};

}  // namespace sternway
