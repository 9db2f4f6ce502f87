#include "tensor/watch.h"

#include <pthread.h>

#include <mutex>

#include "base/overlap.h"

namespace sternway::detail {
namespace {

struct Watched {
  std::mutex mutex;
  std::list<const TensorData*> owned;
  std::list<const TensorData*> borrowed;

  std::list<const TensorData*>& list_of(const TensorData& data) {
    return data.storage->allocator != nullptr ? owned : borrowed;
  }
};

// Keeps the lock out of every call of a program that has no tape.
std::atomic<std::int64_t> watch_count{0};

Watched& watched() {
  static Watched* const instance = [] {
    static auto* const fresh = new Watched;
    const auto unlock = [] { fresh->mutex.unlock(); };
    pthread_atfork([] { fresh->mutex.lock(); }, unlock, unlock);
    return fresh;
  }();
  return *instance;
}

}  // namespace

Watch::Watch(const Tensor& tensor) : data_(TensorAccess::data(tensor)) {
  const std::lock_guard lock(watched().mutex);
  auto& list = watched().list_of(*data_);
  place_ = list.insert(list.end(), data_.get());
  ++watch_count;
}

Watch::~Watch() {
  const std::lock_guard lock(watched().mutex);
  watched().list_of(*data_).erase(place_);
  --watch_count;
}

void Watch::report_write(const TensorData& written) {
  if (watch_count.load(std::memory_order_relaxed) == 0 || written.view.device == kMeta) return;
  const auto spoil = [&](const std::list<const TensorData*>& list) {
    for (const TensorData* data : list) {
      if (may_overlap(data->view, written.view))
        data->storage->version.fetch_add(1, std::memory_order_relaxed);
    }
  };
  const std::lock_guard lock(watched().mutex);
  spoil(watched().borrowed);
  // Two of the library's own allocations never overlap.
  if (written.storage->allocator == nullptr) spoil(watched().owned);
}

}  // namespace sternway::detail
