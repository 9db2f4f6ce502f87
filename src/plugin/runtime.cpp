#include "plugin/runtime.h"

#include <utility>

#include "base/check.h"
#include "plugin/status.h"
#include "runtime/registry.h"
#include "sternway/plugin_host.h"

namespace sternway {
namespace plugin {

Runtime::Runtime(Backend backend, const Tables& tables, void* state, const KernelSet& kernels,
                 int device_count, std::size_t cache_limit)
    : backend_(backend), tables_(tables), name_(tables.plugin.name), state_(state), kernels_(kernels) {
  for (int index = 0; index < device_count; ++index) caches_.emplace_back(*this, index, cache_limit);
}

Runtime& Runtime::of(Device device) {
  if (!is_plugin(device.backend)) throw DeviceError(join(device, " is not a plug-in's device"));
  return static_cast<Runtime&>(runtime_of(device));
}

std::vector<Device> Runtime::devices() const {
  std::vector<Device> all(caches_.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = {backend_, static_cast<int>(i)};
  return all;
}

void Runtime::require(int index) {
  const auto refuse = [&](const auto&... reason) {
    throw DeviceError(join(name_, ':', index, " is not available: ", reason...));
  };
  if (index < 0 || index >= device_count())
    refuse("the plug-in has ", device_count(), device_count() == 1 ? " device" : " devices");
  if (phase_ == Phase::exiting) refuse("the process is exiting");
  if (phase_ == Phase::forked) refuse("the plug-in was loaded before this process forked; spawn it instead");
}

template <class Function>
void Runtime::call(int index, void* stream, std::string_view what, const Function& function) {
  require(index);
  std::unique_lock turn(turn_, std::defer_lock);
  if ((tables_.plugin.flags & STERNWAY_PLUGIN_THREAD_SAFE) == 0) turn.lock();
  const sternway_context context{sizeof context, state_, index, stream};
  Message message;
  const sternway_status status = function(&context, &message);
  if (status == STERNWAY_OK) return;
  const std::string text = join(what, " failed on ", name_, ':', index, ": ", message.text(status));
  if (status == STERNWAY_OUT_OF_MEMORY) throw MemoryError(text);
  throw DeviceError(text);
}

template <class Work>
void Runtime::deferring_failure(const Work& work) noexcept {
  if (is_orphaned()) return;
  try {
    work();
  } catch (const std::exception&) {
    const std::lock_guard lock(failure_mutex_);
    if (!deferred_failure_) deferred_failure_ = std::current_exception();
  }
}

void Runtime::throw_deferred_failure() {
  const std::lock_guard lock(failure_mutex_);
  if (deferred_failure_) std::rethrow_exception(std::exchange(deferred_failure_, nullptr));
}

void Runtime::run(const Context& context, Contract contract, const sternway_kernel& kernel,
                  sternway_call& arguments) {
  const std::string_view name = contract;
  std::string refusal;
  try {
    call(context.device.index, context.stream, name, [&](const sternway_context* where, Message* message) {
      arguments.context = where;
      arguments.user_data = kernel.user_data;
      const sternway_status status = kernel.function(&arguments, message);
      if (status == STERNWAY_NOT_SUPPORTED) refusal = message->text(status);
      return status;
    });
  } catch (const DeviceError&) {
    if (refusal.empty()) throw;
    throw UnservedCall(join("the ", name, " kernel of ", name_, " does not serve this call: ", refusal));
  }
}

void Runtime::to_device(const Context& context, void* target, std::int64_t offset, const void* source,
                        std::size_t bytes) {
  call(context.device.index, context.stream, "to_device", [&](auto* where, auto* error) {
    return tables_.copies.to_device(where, target, offset, source, bytes, error);
  });
}

void Runtime::write(const Context& context, const View& target, const void* source) {
  to_device(context, target.buffer, target.offset, source, bytes_of(target));
}

void Runtime::read(const Context& context, void* target, const View& source) {
  call(context.device.index, context.stream, "to_host", [&](auto* where, auto* error) {
    return tables_.copies.to_host(where, target, source.buffer, source.offset, bytes_of(source), error);
  });
}

bool Runtime::try_copy(const Context& context, const View& source, const View& target) {
  if (tables_.copies.on_device == nullptr) return false;
  call(context.device.index, context.stream, "on_device", [&](auto* where, auto* error) {
    return tables_.copies.on_device(where, target.buffer, target.offset, source.buffer, source.offset,
                                    bytes_of(source), error);
  });
  return true;
}

void Runtime::wait_for_device(int index) { call(index, nullptr, "synchronize", tables_.devices.synchronize); }

void Runtime::wait_for(int index, void* stream) {
  if (tables_.streams.synchronize == nullptr) return wait_for_device(index);
  call(index, stream, "synchronize", tables_.streams.synchronize);
}

void Runtime::synchronize(const Context& context) {
  wait_for(context.device.index, context.stream);
  throw_deferred_failure();
}

void Runtime::wait_stream(int index, void* waiting, void* awaited) {
  if (tables_.streams.wait == nullptr) return wait_for(index, awaited);
  call(index, waiting, "wait",
       [&](auto* where, auto* error) { return tables_.streams.wait(where, awaited, error); });
}

void Runtime::empty_cache() {
  if (is_orphaned()) return;
  for (Cache& cache : caches_) cache.empty_cache();
  throw_deferred_failure();
}

void* Runtime::Cache::allocate(std::size_t bytes, void* stream) {
  runtime_.require(index_);
  return BlockCache::allocate(bytes, stream);
}

void Runtime::Cache::deallocate(void* buffer, std::size_t bytes, void* stream) noexcept {
  if (!runtime_.is_orphaned()) BlockCache::deallocate(buffer, bytes, stream);
}

void* Runtime::Cache::obtain(std::size_t bytes, void* stream) {
  void* buffer = nullptr;
  runtime_.call(index_, stream, "allocate", [&](auto* where, auto* error) {
    const sternway_status status = runtime_.tables_.memory.allocate(where, bytes, &buffer, error);
    if (status != STERNWAY_OK || buffer != nullptr) return status;
    return sternway_fail(error, STERNWAY_FAILED, "it gave a null buffer");
  });
  return buffer;
}

void Runtime::Cache::settle() noexcept {
  runtime_.deferring_failure([&] { runtime_.wait_for_device(index_); });
}

void Runtime::Cache::release(void* buffer, std::size_t bytes) noexcept {
  runtime_.deferring_failure([&] {
    runtime_.call(index_, nullptr, "release", [&](auto* where, auto* error) {
      return runtime_.tables_.memory.release(where, buffer, bytes, error);
    });
  });
}

void* Runtime::create_stream(int index) {
  if (tables_.streams.create == nullptr)
    throw DeviceError(join(name_, ':', index, " has only its default stream"));
  void* stream = nullptr;
  call(index, nullptr, "create", [&](auto* where, auto* error) {
    const sternway_status status = tables_.streams.create(where, &stream, error);
    if (status != STERNWAY_OK || stream != nullptr) return status;
    return sternway_fail(error, STERNWAY_FAILED, "it gave a null stream");
  });
  return stream;
}

void Runtime::destroy_stream(int index, void* stream) noexcept {
  deferring_failure([&] { wait_for(index, stream); });
  deferring_failure([&] { call(index, stream, "destroy", tables_.streams.destroy); });
}

void Runtime::leave_for_exit() noexcept {
  if (is_orphaned()) return;
  for (int index = 0; index < device_count(); ++index) deferring_failure([&] { wait_for_device(index); });
  phase_ = Phase::exiting;
}

}  // namespace plugin

PluginStream::PluginStream(Device device)
    : device_(device), handle_(plugin::Runtime::of(device).create_stream(device.index)) {}

PluginStream::~PluginStream() {
  // Not through `Runtime::of`, which throws once the process is exiting.
  auto* const runtime = static_cast<plugin::Runtime*>(Registry::instance().runtime(device_.backend));
  runtime->destroy_stream(device_.index, handle_);
}

}  // namespace sternway
