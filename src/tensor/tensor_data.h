#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "sternway/context.h"
#include "sternway/values.h"

namespace sternway::detail {

class SavedTensor;

/// Memory that one or more tensors share: the library's own, or a caller's that `owner` keeps alive.
struct Storage {
  Storage() = default;
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() {
    if (allocator != nullptr) allocator->deallocate(buffer, bytes, stream);
  }

  void* buffer = nullptr;
  std::size_t bytes = 0;
  Allocator* allocator = nullptr;
  void* stream = nullptr;
  std::shared_ptr<void> owner;
  bool writable = true;
  /// Changes with every write that the library knows of.
  std::atomic<std::uint64_t> version{0};
  /// Another library has been given the memory.
  std::atomic<bool> exposed{false};
  /// What the tape has saved of it; autograd/saved_tensor.cpp owns these two.
  std::atomic<bool> was_saved{false};
  std::vector<std::weak_ptr<SavedTensor>> saved;
};

/// What makes a tensor ragged or row-sparse. Validated once, then shared and never changed.
struct Structure {
  Layout layout = Layout::ragged;
  RowSplits row_splits{};
  /// The outermost splits, counted in rows.
  std::vector<std::int64_t> sequence_splits{};
  std::vector<std::int64_t> rows{};
  std::int64_t height = 0;

  friend bool operator==(const Structure&, const Structure&) = default;
};

struct TapeNode;

struct TensorData {
  View view;
  std::shared_ptr<Storage> storage;
  /// Either a leaf that collects `grad`, or output `output_index` of `node`, or neither.
  bool is_leaf = false;
  int output_index = 0;
  std::shared_ptr<TapeNode> node;
  /// The gradient of the values: dense or row-sparse, whatever the layout of a handle to them.
  Tensor grad;
};

/// The library's way into a `Tensor`.
struct TensorAccess {
  static const std::shared_ptr<TensorData>& data(const Tensor& tensor) { return tensor.data_; }
  static const std::shared_ptr<const Structure>& structure(const Tensor& tensor) { return tensor.structure_; }

  static Tensor make(std::shared_ptr<TensorData> data, std::shared_ptr<const Structure> structure = nullptr) {
    Tensor tensor;
    tensor.data_ = std::move(data);
    tensor.structure_ = std::move(structure);
    return tensor;
  }
};

/// An uninitialised contiguous tensor from the context's allocator; errors name `op`.
Tensor allocate(std::string_view op, const Context& context, const Dims& shape, DType dtype);

/// The same elements and tape entry as `values`, with the layout of `model`, which is dense if undefined.
inline Tensor with_layout_of(const Tensor& values, const Tensor& model) {
  return TensorAccess::make(TensorAccess::data(values), TensorAccess::structure(model));
}

inline Tensor values_of(const Tensor& tensor) { return with_layout_of(tensor, {}); }

/// Whether both are dense, or have equal splits, or have equal rows and height.
inline bool same_layout(const Tensor& a, const Tensor& b) {
  const auto& first = TensorAccess::structure(a);
  const auto& second = TensorAccess::structure(b);
  return first == second || (first && second && *first == *second);
}

/// Must come before another library gets the tensor's memory: the tape could not see its writes, so it copies
/// what it has saved there.
void expose(const Tensor& tensor);

/// A `kMeta` tensor with the shape, dtype and layout of `tensor`, off the tape; undefined if that is.
Tensor meta_like(const Tensor& tensor);

/// The view that a kernel gets: with its splits or rows, or marked as undefined.
inline View kernel_view(const Tensor& tensor) {
  if (!tensor.defined()) return {.defined = false};
  View view = TensorAccess::data(tensor)->view;
  if (const auto& structure = TensorAccess::structure(tensor)) {
    view.sequence_splits = structure->sequence_splits;
    view.selected_rows = structure->rows;
    view.height = structure->height;
  }
  return view;
}

}  // namespace sternway::detail
