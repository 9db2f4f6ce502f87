#pragma once

// Ending a long call early, as Ctrl-C does. The caller opens an `InterruptScope` whose check throws when the
// call is to end. `parallel_for` runs that check between its items, and passes the stop on to all its
// threads; an item that can take long calls `check_interrupt` itself.
#include <cstdint>

namespace sternway {

/// Makes `check_interrupt` on this thread call `function` while it lives.
class InterruptScope {
 public:
  using Check = void (*)(void* state);

  /// A null `function` holds interrupts off, as code must that has a lock which the outer check could need.
  explicit InterruptScope(Check function, void* state = nullptr);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

  /// This thread's innermost scope; null if there is none, or if it holds interrupts off.
  static const InterruptScope* current();

  void check() const { check_(state_); }

 private:
  Check check_;
  void* state_;
  const InterruptScope* outer_;
};

/// Throws if the current call is to end. It costs about as much as reading the clock.
void check_interrupt();

/// The work between two checks. Estimates that are a hundred times too low still end a call promptly.
inline constexpr std::int64_t kNanosecondsPerInterruptCheck = 200'000;

/// Checks for an interrupt each time that a loop's estimates of its work add up to that.
class InterruptMeter {
 public:
  void add(std::int64_t nanoseconds) {
    if ((unchecked_ += nanoseconds) < kNanosecondsPerInterruptCheck) return;
    unchecked_ = 0;
    check_interrupt();
  }

 private:
  std::int64_t unchecked_ = 0;
};

/// Gets this thread ready to throw, and returns false if there is no memory for that.
///
/// In a library that was loaded at run time, a thread's first exception allocates thread-local storage, and
/// glibc ends the process if that fails. It would, when the exception is std::bad_alloc.
bool prepare_thread_to_throw() noexcept;

}  // namespace sternway
