#pragma once

#include <memory>

#include "tensor/watch.h"

namespace sternway::detail {

/// Elements that a gradient rule will read. They stay where they are while only this library can write them,
/// which it notices. Memory that is borrowed from another library, or handed to one later, is copied.
class SavedTensor {
 public:
  static std::shared_ptr<SavedTensor> of(const Tensor& tensor);
  explicit SavedTensor(const Tensor& tensor) : tensor_(tensor.detach()), watch_(tensor) {}

  /// Detached, so that a node never owns itself.
  Tensor get() const;
  /// Whether the library has written to the original since it was saved.
  bool was_overwritten() const { return watch_.saw_write(); }

 private:
  friend void expose(const Tensor& tensor);

  void take_copy();

  Tensor tensor_;
  Watch watch_;
};

}  // namespace sternway::detail
