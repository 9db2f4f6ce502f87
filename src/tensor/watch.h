#pragma once

#include "tensor/tensor_data.h"

namespace sternway::detail {

struct WatchedBytes;

/// Tells whether the library has written to a tensor since the watch began. Borrowing the same memory twice
/// gives two storages, each with a version of its own, so writes are also looked up by address.
class Watch {
 public:
  /// An undefined `tensor` is never written.
  explicit Watch(const Tensor& tensor);
  ~Watch();
  Watch(Watch&&) noexcept = default;

  bool saw_write() const;

  static void report_write(const TensorData& written);

 private:
  std::shared_ptr<Storage> storage_;
  std::uint64_t version_ = 0;
  /// Null without elements.
  std::shared_ptr<WatchedBytes> bytes_;
};

}  // namespace sternway::detail
