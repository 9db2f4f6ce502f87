#include "exchange/owners.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <new>
#include <thread>

namespace sternway::python {
namespace {

struct Deferred {
  Release release;
  void* resource;
  Deferred* next;
};

// Without locks, so that a forked child inherits none.
std::atomic<Deferred*> deferred{nullptr};
std::atomic<bool> exiting{false};
std::atomic<int> threads_deferring{0};
thread_local bool ends_the_interpreter = false;

void defer(Release release, void* resource) noexcept {
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { threads_deferring = 0; });
  auto* entry = new (std::nothrow) Deferred{release, resource, nullptr};
  if (entry == nullptr) return;
  Deferred* head = deferred.load();
  do {
    entry->next = head;
  } while (!deferred.compare_exchange_weak(head, entry));
  if (head != nullptr) return;
  // If Python's queue is full, the next call into the library releases the entry instead.
  Py_AddPendingCall(
      [](void*) {
        release_deferred();
        return 0;
      },
      nullptr);
}

/// The stable ABI has no `PyGILState_Check`. But from Python 3.12 each thread has its own current state, and
/// only while it holds the GIL, so the state's dictionary is null exactly when it does not.
bool holds_gil() {
#ifdef Py_LIMITED_API
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

[[noreturn]] void sleep_for_ever() {
  while (true) pause();
}

/// Only the unwinding that `sleep_if_abandoned` tells of can come out of `ask`. A release may ask too, in a
/// `__del__`.
template <class Ask>
void take_gil(const Ask& ask) {
  try {
    ask();
  } catch (...) {
    sleep_for_ever();
  }
}

}  // namespace

void release_with_gil(Release release, void* resource) noexcept {
  if (Py_IsInitialized() != 0 && holds_gil()) {
    take_gil([&] { release(resource); });
    return;
  }
  ++threads_deferring;
  if (!exiting) defer(release, resource);
  --threads_deferring;
}

void release_deferred() noexcept {
  if (deferred.load(std::memory_order_relaxed) == nullptr) return;
  for (Deferred* next = deferred.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Deferred> entry(next);
    next = entry->next;
    take_gil([&] { entry->release(entry->resource); });
  }
}

void begin_exit() noexcept {
  ends_the_interpreter = true;
  exiting = true;
  while (threads_deferring > 0) std::this_thread::yield();
  release_deferred();
}

void sleep_if_abandoned() noexcept {
  if (exiting && Py_IsInitialized() == 0 && !ends_the_interpreter) sleep_for_ever();
}

WithoutGil::~WithoutGil() {
  take_gil([this] { PyEval_RestoreThread(state_); });
}

WithGil::WithGil() {
  take_gil([this] { state_ = PyGILState_Ensure(); });
}

WithGil::~WithGil() {
  sleep_if_abandoned();
  PyGILState_Release(state_);
}

}  // namespace sternway::python
