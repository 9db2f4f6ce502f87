#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <mutex>
#include <tuple>

#include "sternway/context.h"

namespace sternway::plugin {

class Runtime;

/// A bounded cache over one device's memory. A block is reused only on the stream that gave it back, whose
/// queued work runs first; the blocks that have been idle longest go back to the plug-in.
class BlockCache final : public Allocator {
 public:
  BlockCache(Runtime& runtime, int index, std::size_t limit)
      : runtime_(runtime), index_(index), limit_(limit) {}

  void* allocate(std::size_t bytes, void* stream) override;
  void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override;
  void empty() noexcept;

 private:
  struct Block {
    void* buffer;
    std::size_t bytes;
    std::uintptr_t stream;
    std::uint64_t age;

    auto key() const { return std::tuple(stream, bytes, age); }
  };

  std::size_t block_bytes(std::size_t bytes) const;
  /// The plug-in is called without the lock, since a kernel that holds the plug-in's own may take scratch.
  void shrink_to(std::size_t bytes) noexcept;

  Runtime& runtime_;
  int index_;
  std::size_t limit_;
  std::mutex mutex_;
  std::size_t cached_bytes_ = 0;
  std::uint64_t clock_ = 0;
  /// The oldest first.
  std::list<Block> idle_;
  std::map<std::tuple<std::uintptr_t, std::size_t, std::uint64_t>, std::list<Block>::iterator> by_key_;
};

}  // namespace sternway::plugin
