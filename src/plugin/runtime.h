#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <mutex>
#include <string>

#include "plugin/contracts.h"
#include "runtime/block_cache.h"
#include "runtime/device_runtime.h"

namespace sternway::plugin {

/// A plug-in's tables at the host's size: what the plug-in did not know is null.
struct Tables {
  sternway_plugin plugin{};
  sternway_device_table devices{};
  sternway_memory_table memory{};
  sternway_copy_table copies{};
  sternway_stream_table streams{};
};

/// A plug-in that has started. Every call into it goes through here, where statuses become exceptions.
class Runtime final : public DeviceRuntime {
 public:
  Runtime(Backend backend, const Tables& tables, void* state, const KernelSet& kernels, int device_count,
          std::size_t cache_limit);

  /// Throws DeviceError unless `device` is a plug-in's, and exists.
  static Runtime& of(Device device);

  const std::string& name() const { return name_; }
  const KernelSet& kernels() const { return kernels_; }
  std::vector<Device> devices() const;

  int device_count() override { return static_cast<int>(caches_.size()); }
  void require(int index) override;
  Allocator& allocator(int index) override { return caches_[static_cast<std::size_t>(index)]; }
  void write(const Context& context, const View& target, const void* source) override;
  void read(const Context& context, void* target, const View& source) override;
  void synchronize(const Context& context) override;
  void wait_stream(int index, void* waiting, void* awaited) override;
  void empty_cache() override;

  /// `write` for a bare buffer.
  void to_device(const Context& context, void* target, std::int64_t offset, const void* source,
                 std::size_t bytes);
  /// Copies between contiguous views; false if the plug-in has no call for that.
  bool try_copy(const Context& context, const View& source, const View& target);
  /// `call` lacks only its context and user data.
  void run(const Context& context, Contract contract, const sternway_kernel& kernel, sternway_call& call);

  void* create_stream(int index);
  /// Runs in a destructor, so a failure is kept for the next `synchronize` or `empty_cache`.
  void destroy_stream(int index, void* stream) noexcept;

  /// Waits for the devices, so that the driver is idle when its library is torn down, and stops calling it.
  void leave_for_exit() noexcept;
  /// In the child of a fork, which lacks the driver's threads.
  void leave_for_fork() noexcept { phase_ = Phase::forked; }

 private:
  enum class Phase : std::uint8_t { running, exiting, forked };

  /// The memory of one device. A failure to give some back is kept like that of `destroy_stream`.
  class Cache final : public BlockCache {
   public:
    Cache(Runtime& runtime, int index, std::size_t limit)
        : BlockCache(limit), runtime_(runtime), index_(index) {}

    void* allocate(std::size_t bytes, void* stream) override;
    void deallocate(void* buffer, std::size_t bytes, void* stream) noexcept override;

   private:
    void* obtain(std::size_t bytes, void* stream) override;
    void settle() noexcept override;
    void release(void* buffer, std::size_t bytes) noexcept override;

    Runtime& runtime_;
    int index_;
  };

  bool is_orphaned() const { return phase_ != Phase::running; }
  template <class Function>
  void call(int index, void* stream, std::string_view what, const Function& function);
  template <class Work>
  void deferring_failure(const Work& work) noexcept;
  void throw_deferred_failure();
  void wait_for(int index, void* stream);
  void wait_for_device(int index);

  Backend backend_;
  Tables tables_;
  std::string name_;
  void* state_;
  KernelSet kernels_;
  std::deque<Cache> caches_;
  /// Recursive, because a kernel calls back for scratch.
  std::recursive_mutex turn_;
  std::atomic<Phase> phase_{Phase::running};
  std::mutex failure_mutex_;
  std::exception_ptr deferred_failure_;
};

}  // namespace sternway::plugin
