#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "sternway/context.h"

namespace sternway {

/// Keeps freed blocks for reuse, because on a large result fresh pages cost more than the arithmetic. When
/// the kept bytes would pass the limit, the blocks that have been idle longest go back to the system.
class HostAllocator final : public Allocator {
 public:
  explicit HostAllocator(std::size_t cache_limit) : cache_limit_(cache_limit) {}
  ~HostAllocator() override { empty_cache(); }
  HostAllocator(const HostAllocator&) = delete;
  HostAllocator& operator=(const HostAllocator&) = delete;

  void* allocate(std::size_t bytes, void* stream) override;
  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override;
  void empty_cache() noexcept;
  std::size_t cached_bytes();

 private:
  friend HostAllocator& host_allocator();

  // An idle block holds its own links, so caching it allocates nothing.
  struct IdleBlock;
  struct List {
    IdleBlock* newest = nullptr;
    IdleBlock* oldest = nullptr;
  };

  void remove(IdleBlock* block) noexcept;
  void shrink_to(std::size_t bytes) noexcept;

  std::mutex mutex_;
  std::size_t cache_limit_;
  std::size_t cached_bytes_ = 0;
  List by_age_;
  std::array<List, 256> by_class_{};
};

/// The CPU's default allocator, with a limit of STERNWAY_CACHE_MB (1024). It is never destroyed.
HostAllocator& host_allocator();

}  // namespace sternway
