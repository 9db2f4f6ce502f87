#include "owners.h"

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

}  // namespace

void release_with_gil(Release release, void* resource) noexcept {
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) {
    release(resource);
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
    entry->release(entry->resource);
  }
}

void stop_deferring() noexcept {
  exiting = true;
  while (threads_deferring > 0) std::this_thread::yield();
  release_deferred();
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which would abort
    // the process here. The thread sleeps instead, as it does from Python 3.14.
    while (true) pause();
  }
}

}  // namespace sternway::python
