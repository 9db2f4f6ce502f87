#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "sternway/device.h"
#include "sternway/executor.h"

namespace sternway {

/// The source of results and scratch on one device. Implement it to have them come from a host's memory pool.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// At least `bytes` (never 0) aligned to 64, for use by work queued on `stream`. Throws MemoryError.
  virtual void* allocate(std::size_t bytes, void* stream) = 0;

  /// Work that is already queued on `stream` may still use the memory.
  virtual void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept = 0;
};

/// Where and with what a kernel runs.
struct Context {
  Device device{};
  /// A cudaStream_t on CUDA, where null is the default stream.
  void* stream = nullptr;
  Executor* executor = nullptr;
  /// Must outlive every tensor that it allocates.
  Allocator* allocator = nullptr;
};

/// The innermost `ContextScope` of this thread for `device`, or the library's defaults. No field but `stream`
/// is null. Throws DeviceError if the device is not available.
Context current_context(Device device = kCpu);

/// Makes this thread's calls on `context.device` use the given stream, executor and allocator while it lives.
/// A null executor or allocator keeps the one in force. Scopes end in the reverse order of their start.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  friend Context current_context(Device device);

  Context context_;
  const ContextScope* outer_;
};

/// Temporary device memory for a kernel, returned to the context's allocator at the end of the scope.
class Scratch {
 public:
  explicit Scratch(const Context& context) : allocator_(context.allocator), stream_(context.stream) {}
  ~Scratch() {
    if (used_ > 0) release();
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  /// `count` uninitialised elements, aligned to 64 bytes. One scope gives out at most 16 blocks.
  template <class T>
  T* take(std::int64_t count) {
    return static_cast<T*>(take_bytes(count, sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
  }

 private:
  struct Block {
    void* buffer;
    std::size_t bytes;
  };

  void* take_bytes(std::int64_t count, std::size_t element_size);
  void release() noexcept;

  Allocator* allocator_;
  void* stream_;
  std::size_t used_ = 0;
  std::array<Block, 16> blocks_;
};

/// Waits for the work queued on the current stream of `device`.
void synchronize(Device device);

/// Makes work queued on `waiting` from now on start after all that is queued on `awaited`. The host does not
/// wait.
void wait_stream(Device device, void* waiting, void* awaited);

/// Returns the memory that the library's allocators keep for reuse to the system.
void empty_cache();

}  // namespace sternway
