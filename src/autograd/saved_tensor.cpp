#include "autograd/saved_tensor.h"

#include <mutex>

#include "runtime/fork.h"
#include "sternway/ops.h"

namespace sternway::detail {
namespace {

/// Guards each `Storage::saved` and each `SavedTensor::tensor_`.
std::mutex& saved_mutex() {
  static std::mutex* const instance = [] {
    auto* const fresh = new std::mutex;
    hold_across_fork<SavedTensor>(*fresh);
    return fresh;
  }();
  return *instance;
}

}  // namespace

std::shared_ptr<SavedTensor> SavedTensor::of(const Tensor& tensor) {
  auto saved = std::make_shared<SavedTensor>(tensor);
  if (tensor.device() == kMeta || tensor.numel() == 0) return saved;
  Storage& storage = *TensorAccess::data(tensor)->storage;
  storage.was_saved = true;
  if (storage.allocator != nullptr) {
    const std::lock_guard lock(saved_mutex());
    if (!storage.exposed) {
      if (storage.saved.size() == storage.saved.capacity())
        std::erase_if(storage.saved, [](const auto& each) { return each.expired(); });
      storage.saved.push_back(saved);
      return saved;
    }
  }
  saved->take_copy();
  return saved;
}

Tensor SavedTensor::get() const {
  const std::lock_guard lock(saved_mutex());
  return tensor_;
}

void SavedTensor::take_copy() {
  Tensor copy = assign(get());
  const std::lock_guard lock(saved_mutex());
  std::swap(tensor_, copy);
}

void expose(const Tensor& tensor) {
  Storage& storage = *TensorAccess::data(tensor)->storage;
  storage.exposed = true;
  if (!storage.was_saved) return;
  std::unique_lock lock(saved_mutex());
  // Each stays listed until it is copied, in case that fails.
  while (!storage.saved.empty()) {
    std::shared_ptr<SavedTensor> saved = storage.saved.back().lock();
    const std::size_t count = storage.saved.size();
    lock.unlock();
    if (saved) saved->take_copy();
    saved.reset();
    lock.lock();
    if (storage.saved.size() == count) storage.saved.pop_back();
  }
}

}  // namespace sternway::detail
