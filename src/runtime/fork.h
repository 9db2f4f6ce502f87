#pragma once

// The child of a fork must not inherit a lock from a thread that it does not have. Each of these serves one
// mutex per `Owner`, which must never be destroyed.
#include <pthread.h>

#include <mutex>
#include <new>

namespace sternway {

/// Makes a fork wait for `mutex`, so that the child finds what it guards whole.
template <class Owner>
void hold_across_fork(std::mutex& mutex) {
  static std::mutex* const held = &mutex;
  const auto unlock = [] { held->unlock(); };
  pthread_atfork([] { held->lock(); }, unlock, unlock);
}

/// For a `mutex` that is held during calls to a driver, which may itself fork.
template <class Owner>
void renew_after_fork(std::mutex& mutex) {
  static std::mutex* const renewed = &mutex;
  pthread_atfork(nullptr, nullptr, [] { new (renewed) std::mutex; });
}

}  // namespace sternway
