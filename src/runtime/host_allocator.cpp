#include "runtime/host_allocator.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "runtime/fork.h"
#include "runtime/quotas.h"
#include "runtime/size_class.h"

namespace sternway {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Linux grants a block that passes a container's limit, and kills the process that fills it. Smaller blocks
// than this are not worth reading the limit for.
bool could_be_filled(std::size_t bytes) {
  return bytes < (std::size_t{128} << 20) || bytes <= static_cast<std::size_t>(usable_memory());
}

void* allocate_from_system(std::size_t bytes) {
  const bool huge = bytes >= 2 * kHugePage;
  void* buffer = nullptr;
  if (posix_memalign(&buffer, huge ? kHugePage : kBlockAlignment, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (huge) madvise(buffer, bytes, MADV_HUGEPAGE);  // only a hint
#endif
  return buffer;
}

}  // namespace

struct HostAllocator::IdleBlock {
  struct Links {
    IdleBlock* newer = nullptr;
    IdleBlock* older = nullptr;
  };

  SizeClass size;
  Links in_age;
  Links in_class;

  void push(List& list, Links IdleBlock::*links) {
    (this->*links).older = list.newest;
    (list.newest != nullptr ? (list.newest->*links).newer : list.oldest) = this;
    list.newest = this;
  }

  void unlink(List& list, Links IdleBlock::*links) const {
    const Links& mine = this->*links;
    (mine.newer != nullptr ? (mine.newer->*links).older : list.newest) = mine.older;
    (mine.older != nullptr ? (mine.older->*links).newer : list.oldest) = mine.newer;
  }
};

void* HostAllocator::allocate(std::size_t bytes, void* /*stream*/) {
  void* buffer = nullptr;
  if (bytes <= kLargestRequest) {
    const SizeClass size = size_class(bytes);
    {
      const std::lock_guard lock(mutex_);
      if (IdleBlock* block = by_class_[size.index].newest) {
        remove(block);
        return block;
      }
    }
    // A block that will never be cached need not be rounded up.
    const std::size_t wanted = size.bytes > cache_limit_ ? bytes : size.bytes;
    if (could_be_filled(bytes)) {
      buffer = allocate_from_system(wanted);
      if (buffer == nullptr) {
        empty_cache();
        buffer = allocate_from_system(wanted);
      }
    }
  }
  if (buffer == nullptr) throw MemoryError(join("cannot allocate ", bytes, " bytes on cpu"));
  return buffer;
}

void HostAllocator::deallocate(void* buffer, std::size_t bytes, void* /*stream*/) noexcept {
  const SizeClass size = size_class(bytes);
  if (size.bytes > cache_limit_) {
    std::free(buffer);
    return;
  }
  static_assert(sizeof(IdleBlock) <= kBlockAlignment);
  const std::lock_guard lock(mutex_);
  shrink_to(cache_limit_ - size.bytes);
  auto* block = new (buffer) IdleBlock{size, {}, {}};
  block->push(by_age_, &IdleBlock::in_age);
  block->push(by_class_[size.index], &IdleBlock::in_class);
  cached_bytes_ += size.bytes;
}

void HostAllocator::remove(IdleBlock* block) noexcept {
  block->unlink(by_age_, &IdleBlock::in_age);
  block->unlink(by_class_[block->size.index], &IdleBlock::in_class);
  cached_bytes_ -= block->size.bytes;
}

void HostAllocator::shrink_to(std::size_t bytes) noexcept {
  for (IdleBlock* block = by_age_.oldest; cached_bytes_ > bytes;) {
    IdleBlock* const next = block->in_age.newer;
    remove(block);
    std::free(block);
    block = next;
  }
}

void HostAllocator::empty_cache() noexcept {
  const std::lock_guard lock(mutex_);
  shrink_to(0);
}

std::size_t HostAllocator::cached_bytes() {
  const std::lock_guard lock(mutex_);
  return cached_bytes_;
}

HostAllocator& host_allocator() {
  static HostAllocator* const allocator = [] {
    auto* const fresh = new HostAllocator(cache_limit_setting());
    hold_across_fork<HostAllocator>(fresh->mutex_);
    return fresh;
  }();
  return *allocator;
}

}  // namespace sternway
