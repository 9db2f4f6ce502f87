#pragma once

#include <list>

#include "tensor/tensor_data.h"

namespace sternway::detail {

/// Borrowing the same memory twice gives two storages, each with a version of its own. While a `Watch` lives,
/// a write through any other storage that overlaps its tensor changes that tensor's version too.
class Watch {
 public:
  explicit Watch(const Tensor& tensor);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  static void report_write(const TensorData& written);

 private:
  std::shared_ptr<TensorData> data_;
  std::list<const TensorData*>::iterator place_;
};

}  // namespace sternway::detail
