#pragma once

#include "runtime/block_cache.h"

namespace sternway {

/// Host memory. Large blocks are mapped, since malloc would keep freed ones in its own heap.
class HostAllocator final : public BlockCache {
 public:
  using BlockCache::BlockCache;
  ~HostAllocator() override { empty_cache(); }

 private:
  friend HostAllocator& host_allocator();

  /// Without a cache everything comes from malloc, where the sanitizers can watch it.
  bool is_mapped(std::size_t bytes) const { return bytes >= kLargeBytes && limit_ > 0; }
  void* obtain(std::size_t bytes, void* stream) override;
  void release(void* buffer, std::size_t bytes) noexcept override;
  bool trim(void* buffer, std::size_t bytes, std::size_t kept) noexcept override;
};

/// The CPU's default allocator, with a limit of STERNWAY_CACHE_MB. It is never destroyed.
HostAllocator& host_allocator();

}  // namespace sternway
