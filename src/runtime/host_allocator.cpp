#include "runtime/host_allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "base/check.h"
#include "runtime/fork.h"
#include "runtime/quotas.h"

namespace sternway {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

// Linux grants a block that passes a container's limit, and kills the process that fills it. Smaller blocks
// than this are not worth reading the limit for.
bool could_be_filled(std::size_t bytes) {
  return bytes < (std::size_t{128} << 20) || bytes <= static_cast<std::size_t>(usable_memory());
}

std::size_t padding_to(std::size_t unit, std::size_t offset) { return (unit - offset % unit) % unit; }

/// Maps `alignment` more than is needed, and unmaps what lies on either side of the aligned part.
void* map_aligned(std::size_t bytes, std::size_t alignment) {
  bytes += padding_to(static_cast<std::size_t>(getpagesize()), bytes);
  void* const mapped =
      mmap(nullptr, bytes + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::size_t before = padding_to(alignment, reinterpret_cast<std::uintptr_t>(mapped));
  std::byte* const buffer = static_cast<std::byte*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(buffer + bytes, alignment - before);
  return buffer;
}

}  // namespace

void* HostAllocator::obtain(std::size_t bytes, void* /*stream*/) {
  const bool huge = bytes >= 2 * kHugePage;
  void* buffer = nullptr;
  if (!could_be_filled(bytes)) {
    // It is refused below.
  } else if (is_mapped(bytes)) {
    buffer = map_aligned(bytes, huge ? kHugePage : static_cast<std::size_t>(getpagesize()));
  } else if (posix_memalign(&buffer, huge ? kHugePage : kAlignment, bytes) != 0) {
    buffer = nullptr;
  }
  if (buffer == nullptr) throw MemoryError(join("cannot allocate ", bytes, " bytes on cpu"));
#ifdef MADV_HUGEPAGE
  if (huge) madvise(buffer, bytes, MADV_HUGEPAGE);  // only a hint
#endif
  return buffer;
}

void HostAllocator::release(void* buffer, std::size_t bytes) noexcept {
  if (!is_mapped(bytes)) return std::free(buffer);
  munmap(buffer, bytes);
}

bool HostAllocator::trim(void* buffer, std::size_t bytes, std::size_t kept) noexcept {
  return munmap(static_cast<std::byte*>(buffer) + kept, bytes - kept) == 0;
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
