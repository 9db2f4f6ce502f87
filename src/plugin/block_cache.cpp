#include "plugin/block_cache.h"

#include "plugin/runtime.h"
#include "runtime/size_class.h"

namespace sternway::plugin {

// A block that will never be cached is not rounded up.
std::size_t BlockCache::block_bytes(std::size_t bytes) const {
  return bytes <= limit_ && size_class(bytes).bytes <= limit_ ? size_class(bytes).bytes : bytes;
}

void* BlockCache::allocate(std::size_t bytes, void* stream) {
  runtime_.require(index_);
  const std::size_t wanted = block_bytes(bytes);
  const auto on = reinterpret_cast<std::uintptr_t>(stream);
  {
    const std::lock_guard lock(mutex_);
    // The newest of its kind, so that blocks that are not needed grow old.
    auto found = by_key_.upper_bound({on, wanted, clock_});
    if (found != by_key_.begin() && (--found)->second->stream == on && found->second->bytes == wanted) {
      void* const buffer = found->second->buffer;
      idle_.erase(found->second);
      by_key_.erase(found);
      cached_bytes_ -= wanted;
      return buffer;
    }
  }
  try {
    return runtime_.allocate(index_, stream, wanted);
  } catch (const MemoryError&) {
    empty();
  }
  return runtime_.allocate(index_, stream, wanted);
}

void BlockCache::deallocate(void* buffer, std::size_t bytes, void* stream) noexcept {
  if (runtime_.is_orphaned()) return;
  const std::size_t size = block_bytes(bytes);
  bool kept = false;
  try {
    if (size <= limit_) {
      std::list<Block> entry{{buffer, size, reinterpret_cast<std::uintptr_t>(stream), 0}};
      const std::lock_guard lock(mutex_);
      entry.front().age = ++clock_;
      by_key_.emplace(entry.front().key(), entry.begin());
      idle_.splice(idle_.end(), entry);
      cached_bytes_ += size;
      kept = true;
    }
  } catch (const std::bad_alloc&) {
    kept = false;
  }
  if (kept) return shrink_to(limit_);
  runtime_.settle(index_);
  runtime_.release(index_, buffer, size);
}

void BlockCache::empty() noexcept { shrink_to(0); }

void BlockCache::shrink_to(std::size_t bytes) noexcept {
  std::list<Block> evicted;
  {
    const std::lock_guard lock(mutex_);
    while (cached_bytes_ > bytes) {
      by_key_.erase(idle_.front().key());
      cached_bytes_ -= idle_.front().bytes;
      evicted.splice(evicted.end(), idle_, idle_.begin());
    }
  }
  if (!evicted.empty()) runtime_.settle(index_);
  for (const Block& block : evicted) runtime_.release(index_, block.buffer, block.bytes);
}

}  // namespace sternway::plugin
