#include "tensor/watch.h"

#include <bit>
#include <map>
#include <mutex>

#include "base/overlap.h"
#include "runtime/fork.h"

namespace sternway::detail {
namespace {

/// Ranges of about one length lie together, so those among them that overlap a write begin close to it.
struct Key {
  AddressSpace space;
  /// The range is shorter than 2^`length_bits`.
  int length_bits;
  std::uintptr_t begin;
  std::uintptr_t end;

  friend auto operator<=>(const Key&, const Key&) = default;
};

}  // namespace

/// Shared by all watches on one range.
struct WatchedBytes {
  explicit WatchedBytes(const Key& place) : key(place) {}

  Key key;
  std::atomic<bool> written{false};
};

namespace {

/// The watched ranges that have not been written. A write takes its ranges out, so none is found twice.
struct Index {
  std::mutex mutex;
  std::map<Key, std::shared_ptr<WatchedBytes>> ranges;

  void mark_overlapping(const ByteRange& write) {
    auto next = ranges.lower_bound({write.space, 0, 0, 0});
    while (next != ranges.end() && next->first.space == write.space) {
      const int bits = next->first.length_bits;
      const std::uintptr_t longest = UINTPTR_MAX >> (std::countl_zero(std::uintptr_t{0}) - bits);
      const Key past{write.space, bits, write.end, 0};
      next = ranges.lower_bound({write.space, bits, write.begin - std::min(write.begin, longest), 0});
      while (next != ranges.end() && next->first < past) {
        const auto range = next++;
        if (range->first.end <= write.begin) continue;
        range->second->written = true;
        ranges.erase(range);
      }
      next = ranges.lower_bound({write.space, bits + 1, 0, 0});
    }
  }
};

Index& watched() {
  static Index* const instance = [] {
    auto* const fresh = new Index;
    hold_across_fork<Index>(fresh->mutex);
    return fresh;
  }();
  return *instance;
}

// These keep the lock out of a write that can hit no other storage.
std::atomic<std::int64_t> watches_on_own{0};
std::atomic<std::int64_t> watches_on_borrowed{0};

bool is_borrowed(const Storage& storage) { return storage.allocator == nullptr; }

std::atomic<std::int64_t>& watches_like(const Storage& storage) {
  return is_borrowed(storage) ? watches_on_borrowed : watches_on_own;
}

bool has_bytes(const View& view) { return view.device != kMeta && view.numel() > 0; }

}  // namespace

Watch::Watch(const Tensor& tensor) {
  if (!tensor.defined()) return;
  storage_ = TensorAccess::data(tensor)->storage;
  version_ = storage_->version.load(std::memory_order_relaxed);
  if (!has_bytes(tensor.view())) return;
  const auto [space, begin, end] = byte_range(tensor.view());
  auto fresh =
      std::make_shared<WatchedBytes>(Key{space, static_cast<int>(std::bit_width(end - begin)), begin, end});
  const std::lock_guard lock(watched().mutex);
  bytes_ = watched().ranges.try_emplace(fresh->key, std::move(fresh)).first->second;
  ++watches_like(*storage_);
}

Watch::~Watch() {
  if (!bytes_) return;
  const std::lock_guard lock(watched().mutex);
  // The two owners are this watch and the index. The count changes only under the lock.
  if (!bytes_->written && bytes_.use_count() == 2) watched().ranges.erase(bytes_->key);
  bytes_.reset();
  --watches_like(*storage_);
}

bool Watch::saw_write() const {
  return storage_ &&
         (storage_->version.load(std::memory_order_relaxed) != version_ || (bytes_ && bytes_->written));
}

void Watch::report_write(const TensorData& written) {
  written.storage->version.fetch_add(1, std::memory_order_relaxed);
  // Two of the library's own allocations never overlap.
  const bool may_hit_another =
      watches_on_borrowed > 0 || (is_borrowed(*written.storage) && watches_on_own > 0);
  if (!may_hit_another || !has_bytes(written.view)) return;
  const std::lock_guard lock(watched().mutex);
  watched().mark_overlapping(byte_range(written.view));
}

}  // namespace sternway::detail
