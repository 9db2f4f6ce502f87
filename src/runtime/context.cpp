#include "sternway/context.h"

#include "base/check.h"
#include "runtime/device_runtime.h"
#include "runtime/host_allocator.h"
#include "runtime/thread_pool.h"

namespace sternway {
namespace {

thread_local const ContextScope* innermost_scope = nullptr;

}  // namespace

Context current_context(Device device) {
  for (const ContextScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->context_.device == device) return scope->context_;
  }
  const bool on_host = device == kCpu || device == kMeta;
  return {device, nullptr, &default_executor(),
          on_host ? &host_allocator() : &runtime_of(device).allocator(device.index)};
}

ContextScope::ContextScope(const Context& context) : context_(context), outer_(innermost_scope) {
  const Context inherited = current_context(context.device);
  if (context_.executor == nullptr) context_.executor = inherited.executor;
  if (context_.allocator == nullptr) context_.allocator = inherited.allocator;
  innermost_scope = this;
}

ContextScope::~ContextScope() { innermost_scope = outer_; }

void* Scratch::take_bytes(std::int64_t count, std::size_t element_size) {
  if (count < 0) fail("scratch", "count is ", count, ", but it must not be negative");
  if (count == 0) return nullptr;
  if (used_ == blocks_.size()) fail("scratch", "one scope gives out at most ", blocks_.size(), " blocks");
  const auto bytes =
      static_cast<std::size_t>(checked_size("scratch", count, static_cast<std::int64_t>(element_size)));
  void* const buffer = allocator_->allocate(bytes, stream_);
  blocks_[used_++] = {buffer, bytes};
  return buffer;
}

void Scratch::release() noexcept {
  while (used_ > 0) {
    --used_;
    allocator_->deallocate(blocks_[used_].buffer, blocks_[used_].bytes, stream_);
  }
}

}  // namespace sternway
