#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <list>
#include <mutex>

#include "sternway/context.h"

namespace sternway {

/// STERNWAY_CACHE_MB in bytes.
std::size_t cache_limit_setting();

/// An allocator that keeps freed blocks for reuse, because on a large result fresh pages cost more than the
/// arithmetic. A subclass says where blocks come from, and empties the cache in its destructor.
///
/// Requests are rounded up to a size class. A block is reused only on the stream that gave it back, whose
/// queued work runs first. Three rules bound what is kept:
/// - Results of varied lengths share blocks. A large request borrows an idle block of up to four times its
///   size, or else replaces an idle one of down to a quarter.
/// - A block goes back once it has been idle for both `kSweepPeriod` and `kRequestsPerSweep`.
/// - The blocks that have been idle longest go back when the kept bytes would pass the limit.
class BlockCache : public Allocator {
 public:
  static constexpr std::size_t kAlignment = 64;
  /// From this size on, blocks are shared between size classes.
  static constexpr std::size_t kLargeBytes = 1 << 20;
  static constexpr std::chrono::seconds kSweepPeriod{1};
  static constexpr std::uint64_t kRequestsPerSweep = 64;

  explicit BlockCache(std::size_t limit) : limit_(limit) {}
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;

  void* allocate(std::size_t bytes, void* stream) override;
  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override;
  void empty_cache() noexcept;
  /// Idle blocks, and the unused ends of borrowed ones.
  std::size_t cached_bytes();

 protected:
  /// Throws MemoryError. Like the next two it is called without the cache's lock.
  virtual void* obtain(std::size_t bytes, void* stream) = 0;
  /// Waits until no queued work can use an idle block. It comes before each batch of `release`.
  virtual void settle() noexcept {}
  virtual void release(void* buffer, std::size_t bytes) noexcept = 0;
  /// Makes a large block one of `kept` bytes, if that is possible.
  virtual bool trim(void* /*buffer*/, std::size_t /*bytes*/, std::size_t /*kept*/) noexcept { return false; }

  const std::size_t limit_;
  std::mutex mutex_;

 private:
  struct Block {
    void* buffer;
    std::size_t bytes;
    void* stream;
    /// The count of frees when it became idle.
    std::uint64_t idle_since = 0;
    /// While it is borrowed, the size class of the borrower.
    std::size_t used_bytes = 0;
  };
  using Blocks = std::list<Block>;

  std::size_t block_bytes(std::size_t bytes) const;
  // These need the lock. Blocks that are to go back are moved to `evicted`, and released after it.
  bool take_idle(std::size_t size_class, void* stream, Blocks& taken);
  void* reuse(std::size_t bytes, void* stream, Blocks& evicted);
  void evict_oldest(Blocks& from, Blocks& evicted);
  void sweep(Blocks& evicted);
  void trim_borrowed();
  void release_all(const Blocks& evicted) noexcept;

  /// By size class, the oldest first.
  std::array<Blocks, 256> idle_;
  /// Blocks in use that are larger than their request's class.
  Blocks borrowed_;
  /// List nodes for the next blocks that become idle, so that a tiny call allocates nothing.
  Blocks spare_nodes_;
  std::size_t cached_bytes_ = 0;
  std::uint64_t requests_ = 0;
  std::uint64_t frees_ = 0;
  std::uint64_t frees_at_sweep_ = 0;
  std::chrono::steady_clock::time_point swept_time_ = std::chrono::steady_clock::now();
};

}  // namespace sternway
