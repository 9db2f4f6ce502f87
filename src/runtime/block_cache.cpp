#include "runtime/block_cache.h"

#include <algorithm>
#include <bit>
#include <new>

#include "runtime/environment.h"

namespace sternway {
namespace {

/// Four classes to each power of two, so a block is less than a quarter larger than its request.
struct SizeClass {
  explicit SizeClass(std::size_t request) {
    const std::size_t last = std::max(request, BlockCache::kAlignment) - 1;
    const auto shift = static_cast<std::size_t>(std::bit_width(last)) - 3;
    const std::size_t quarters = last >> shift;
    index = shift * 4 + quarters - 4;
    bytes = (quarters + 1) << shift;
  }

  std::size_t index;
  std::size_t bytes;
};

/// The classes in a factor of four.
constexpr std::size_t kSharingClasses = 8;

}  // namespace

std::size_t cache_limit_setting() {
  return static_cast<std::size_t>(integer_setting("STERNWAY_CACHE_MB", 1024, 0, std::int64_t{1} << 30)) << 20;
}

// A block that will never be cached is not rounded up.
std::size_t BlockCache::block_bytes(std::size_t bytes) const {
  return bytes <= limit_ && SizeClass(bytes).bytes <= limit_ ? SizeClass(bytes).bytes : bytes;
}

void* BlockCache::allocate(std::size_t bytes, void* stream) {
  bytes = block_bytes(bytes);
  Blocks evicted;
  void* buffer = nullptr;
  if (bytes <= limit_) {
    const std::lock_guard lock(mutex_);
    buffer = reuse(bytes, stream, evicted);
    if (++requests_ % kRequestsPerSweep == 0) sweep(evicted);
  }
  release_all(evicted);
  if (buffer != nullptr) return buffer;
  try {
    return obtain(bytes, stream);
  } catch (const MemoryError&) {
    empty_cache();
  }
  return obtain(bytes, stream);
}

/// Moves the newest block of that class and stream, so that those that are not needed grow old.
bool BlockCache::take_idle(std::size_t size_class, void* stream, Blocks& taken) {
  Blocks& idle = idle_[size_class];
  const auto found =
      std::find_if(idle.rbegin(), idle.rend(), [&](const Block& block) { return block.stream == stream; });
  if (found == idle.rend()) return false;
  cached_bytes_ -= found->bytes;
  taken.splice(taken.end(), idle, std::next(found).base());
  return true;
}

/// An idle block for a request of a class's size. Without one it makes room for a new block and returns null.
void* BlockCache::reuse(std::size_t bytes, void* stream, Blocks& evicted) {
  const std::size_t own = SizeClass(bytes).index;
  if (take_idle(own, stream, spare_nodes_)) return spare_nodes_.back().buffer;
  if (bytes < kLargeBytes) return nullptr;
  for (std::size_t larger = own + 1; larger <= own + kSharingClasses; ++larger) {
    if (!take_idle(larger, stream, borrowed_)) continue;
    Block& block = borrowed_.back();
    block.used_bytes = bytes;
    cached_bytes_ += block.bytes - bytes;
    return block.buffer;
  }
  const std::size_t smallest = std::max(own - kSharingClasses, SizeClass(kLargeBytes).index);
  for (std::size_t smaller = own - 1; smaller >= smallest && !take_idle(smaller, stream, evicted);) --smaller;
  // A borrower may live on, and then only wastes the block that this request could have had.
  trim_borrowed();
  return nullptr;
}

void BlockCache::deallocate(void* buffer, std::size_t bytes, void* stream) noexcept {
  bytes = block_bytes(bytes);
  Blocks evicted;
  std::unique_lock lock(mutex_);
  const auto is_this = [&](const Block& block) { return block.buffer == buffer; };
  const auto loan = bytes < kLargeBytes ? borrowed_.end() : std::ranges::find_if(borrowed_, is_this);
  if (loan != borrowed_.end()) {
    cached_bytes_ -= loan->bytes - loan->used_bytes;
    bytes = loan->bytes;
    spare_nodes_.splice(spare_nodes_.end(), borrowed_, loan);
  }
  bool is_kept = bytes <= limit_ && bytes == SizeClass(bytes).bytes;
  try {
    if (is_kept && spare_nodes_.empty()) spare_nodes_.emplace_back();
  } catch (const std::bad_alloc&) {
    is_kept = false;
  }
  if (!is_kept) {
    lock.unlock();
    settle();
    return release(buffer, bytes);
  }

  Blocks& idle = idle_[SizeClass(bytes).index];
  idle.splice(idle.end(), spare_nodes_, spare_nodes_.begin());
  idle.back() = {.buffer = buffer, .bytes = bytes, .stream = stream, .idle_since = ++frees_};
  cached_bytes_ += bytes;
  const auto age = [](const Blocks& blocks) {
    return blocks.empty() ? UINT64_MAX : blocks.front().idle_since;
  };
  while (cached_bytes_ > limit_) evict_oldest(*std::ranges::min_element(idle_, {}, age), evicted);
  lock.unlock();
  release_all(evicted);
}

void BlockCache::evict_oldest(Blocks& from, Blocks& evicted) {
  cached_bytes_ -= from.front().bytes;
  evicted.splice(evicted.end(), from, from.begin());
}

/// At most once a period, evicts the blocks that have been idle since before the last sweep.
void BlockCache::sweep(Blocks& evicted) {
  const auto now = std::chrono::steady_clock::now();
  if (now - swept_time_ < kSweepPeriod) return;
  for (Blocks& idle : idle_) {
    while (!idle.empty() && idle.front().idle_since <= frees_at_sweep_) evict_oldest(idle, evicted);
  }
  swept_time_ = now;
  frees_at_sweep_ = frees_;
}

void BlockCache::trim_borrowed() {
  borrowed_.remove_if([&](const Block& block) {
    if (!trim(block.buffer, block.bytes, block.used_bytes)) return false;
    cached_bytes_ -= block.bytes - block.used_bytes;
    return true;
  });
}

void BlockCache::release_all(const Blocks& evicted) noexcept {
  if (!evicted.empty()) settle();
  for (const Block& block : evicted) release(block.buffer, block.bytes);
}

void BlockCache::empty_cache() noexcept {
  Blocks evicted;
  {
    const std::lock_guard lock(mutex_);
    for (Blocks& idle : idle_) {
      while (!idle.empty()) evict_oldest(idle, evicted);
    }
    trim_borrowed();
    spare_nodes_.clear();
  }
  release_all(evicted);
}

std::size_t BlockCache::cached_bytes() {
  const std::lock_guard lock(mutex_);
  return cached_bytes_;
}

}  // namespace sternway
