#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "sternway/view.h"

namespace sternway {

namespace detail {
struct Structure;
struct TensorData;
struct TensorAccess;
}  // namespace detail

/// A shared handle to elements on one device; copying it copies no elements. A tensor may be ragged or
/// row-sparse (see `Ragged` and `SelectedRows`); its shape and elements are then those of its values.
/// A default-constructed tensor is undefined and stands for an argument that is left out; any member but
/// `defined` throws ValueError for it.
class Tensor {
 public:
  Tensor() = default;

  /// Uninitialised and contiguous.
  static Tensor empty(const Dims& shape, DType dtype = DType::float32, Device device = kCpu);
  static Tensor zeros(const Dims& shape, DType dtype = DType::float32, Device device = kCpu);

  /// A copy of `values`, in row-major order, on the CPU.
  template <class T>
  static Tensor from_values(const std::vector<T>& values, const Dims& shape) {
    Tensor result = empty(shape, dtype_of<T>());
    result.check_count(values.size());
    std::copy(values.begin(), values.end(), result.data<T>());
    return result;
  }
  template <class T>
  static Tensor from_values(const std::vector<T>& values) {
    return from_values(values, {static_cast<std::int64_t>(values.size())});
  }

  /// Wraps the caller's memory without a copy. `owner`, if any, is kept until the last use, the tape's
  /// included. Elements must be aligned to their size.
  static Tensor borrow(const View& view, std::shared_ptr<void> owner = nullptr, bool writable = true);

  bool defined() const { return data_ != nullptr; }
  const View& view() const;
  const Dims& shape() const { return view().shape; }
  const Dims& strides() const { return view().strides; }
  int rank() const { return view().rank(); }
  std::int64_t numel() const { return view().numel(); }
  DType dtype() const { return view().dtype; }
  Device device() const { return view().device; }
  Layout layout() const;
  bool writable() const;

  /// The first element; throws TypeError unless `T` is the element type.
  template <class T>
  T* data() const {
    check_dtype(dtype_of<T>());
    return view().data<T>();
  }

  /// The elements in row-major order, cast to `T` and brought to the host.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor host = packed_on_host(dtype_of<T>());
    return std::vector<T>(host.data<T>(), host.data<T>() + host.numel());
  }

  /// The only element, as a double.
  double item() const;

  /// This tensor if it is on `device`, otherwise a copy there; gradients flow back through it. A copy to the
  /// host waits for the device. Every tensor can go to `kMeta`, and none can come back.
  Tensor to(Device device) const;

  /// The same elements and layout, cut off from the tape.
  Tensor detach() const;

  /// Tells the tape that the elements were changed through `data()`, so that a stale saved value is an error.
  void mark_modified() const;

  bool requires_grad() const;
  /// Only for a tensor that `is_differentiable`, and that no recorded operator produced.
  const Tensor& set_requires_grad(bool required = true) const;

  /// Adds to the `grad()` of every tensor that requires one and that this one depends on. `grad` has this
  /// tensor's shape and dtype and defaults to ones; it may be row-sparse. If it throws, no gradient has
  /// changed. `create_graph` records this pass, so that the gradients can be differentiated in turn.
  void backward(const Tensor& grad = {}, bool create_graph = false) const;

  /// Undefined until a `backward` reaches this tensor. It has this tensor's layout, except that the gradient
  /// of a dense tensor is row-sparse when all that was added to it was.
  Tensor grad() const;
  void clear_grad() const;

 private:
  friend struct detail::TensorAccess;

  void check_count(std::size_t count) const;
  void check_dtype(DType expected) const;
  Tensor packed_on_host(DType dtype) const;

  std::shared_ptr<detail::TensorData> data_;
  std::shared_ptr<const detail::Structure> structure_;  // null when dense
};

/// While one lives, this thread's operators record nothing on the tape.
class NoGradScope {
 public:
  NoGradScope();
  ~NoGradScope();
  NoGradScope(const NoGradScope&) = delete;
  NoGradScope& operator=(const NoGradScope&) = delete;

 private:
  bool was_recording_;
};

}  // namespace sternway
