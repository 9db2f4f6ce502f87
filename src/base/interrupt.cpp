#include "base/interrupt.h"

#include <pthread.h>
#include <sys/mman.h>

#include <exception>
#include <utility>

namespace sternway {
namespace {

thread_local const InterruptScope* innermost_interrupt_scope = nullptr;

/// Whether malloc could still get a fresh arena's first pages, with room to spare for other threads.
bool has_spare_memory() {
  constexpr std::size_t kSpareBytes = 2 << 20;
  void* const probe = mmap(nullptr, kSpareBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return probe != MAP_FAILED && munmap(probe, kSpareBytes) == 0;
}

/// Uses the thread-local storage of the C++ runtime and of this library, which makes glibc allocate both.
[[gnu::noinline]] void touch_thread_storage() {
  [[maybe_unused]] const volatile int exceptions = std::uncaught_exceptions();
  [[maybe_unused]] const InterruptScope* const volatile scope = innermost_interrupt_scope;
}

}  // namespace

InterruptScope::InterruptScope(Check function, void* state)
    : check_(function), state_(state), outer_(std::exchange(innermost_interrupt_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_interrupt_scope = outer_; }

const InterruptScope* InterruptScope::current() {
  const InterruptScope* const scope = innermost_interrupt_scope;
  return scope != nullptr && scope->check_ != nullptr ? scope : nullptr;
}

void check_interrupt() {
  if (const InterruptScope* const scope = InterruptScope::current()) scope->check();
}

bool prepare_thread_to_throw() noexcept {
  // A pthread key marks the threads that are ready, since reading one never allocates.
  static pthread_key_t is_ready{};
  static const bool has_key = pthread_key_create(&is_ready, nullptr) == 0;
  if (has_key && pthread_getspecific(is_ready) != nullptr) return true;
  if (!has_spare_memory()) return false;
  touch_thread_storage();
  if (has_key) pthread_setspecific(is_ready, &is_ready);
  return true;
}

}  // namespace sternway
