#pragma once

// A search is a coroutine that pauses after each short step of work, so that its thread can return to the
// caller for `progress` and Ctrl-C. `co_yield Step{...}` pauses, and `co_yield other(...)` runs another such
// coroutine to its end, pausing whenever that does. A coroutine keeps its variables on the heap, so hot loops
// belong in the ordinary functions that it calls.
#include <algorithm>
#include <coroutine>
#include <cstdint>
#include <exception>
#include <optional>
#include <utility>

namespace sternway::search {

using std::int32_t;
using std::int64_t;

/// The work since the last pause, in estimated nanoseconds.
struct Step {
  double spent = 0;
  /// Its share of the estimate for the whole batch, which includes any work that it saved.
  double progress = 0;
};

/// The scheduler reads the clock whenever steps have spent this much.
inline constexpr double kNanosecondsPerClockRead = 100e3;

/// A step that the batch's estimate leaves out. It only has the clock read.
inline constexpr Step kPause{.spent = kNanosecondsPerClockRead};

/// The most scores, nodes or labels that a simple loop takes in one step: a few milliseconds of work.
inline constexpr int64_t kItemsPerStep = 1 << 18;

/// Owns a coroutine, which does nothing until the first `next`.
class [[nodiscard]] Steps {
 public:
  struct Promise;
  using promise_type = Promise;

  Steps() = default;
  Steps(Steps&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Steps& operator=(Steps&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Steps() {
    if (handle_) handle_.destroy();
  }

  /// Runs to the next pause and returns that step, or nothing at the end. Throws what the coroutine throws.
  std::optional<Step> next();

 private:
  std::coroutine_handle<Promise> handle_;
};

struct Steps::Promise {
  Step step;
  /// The coroutine that this one is waiting for, if any.
  Steps inner;
  std::exception_ptr error;

  Steps get_return_object() {
    Steps steps;
    steps.handle_ = std::coroutine_handle<Promise>::from_promise(*this);
    return steps;
  }
  std::suspend_always initial_suspend() { return {}; }
  std::suspend_always final_suspend() noexcept { return {}; }
  std::suspend_always yield_value(const Step& done) {
    step = done;
    return {};
  }
  std::suspend_always yield_value(Steps&& other) {
    inner = std::move(other);
    return {};
  }
  void return_void() {}
  void unhandled_exception() { error = std::current_exception(); }
};

inline std::optional<Step> Steps::next() {
  Promise& promise = handle_.promise();
  while (true) {
    if (promise.inner.handle_) {
      if (const std::optional<Step> step = promise.inner.next()) return step;
      promise.inner = Steps();
    }
    handle_.resume();
    if (promise.error) std::rethrow_exception(promise.error);
    if (handle_.done()) return std::nullopt;
    if (!promise.inner.handle_) return promise.step;
  }
}

/// Calls `body(begin, end)` on consecutive ranges that cover [0, count), and pauses between them.
template <class Body>
Steps in_steps(int64_t count, Body body) {
  for (int64_t begin = 0; begin < count; begin += kItemsPerStep) {
    if (begin > 0) co_yield kPause;
    body(begin, std::min(begin + kItemsPerStep, count));
  }
}

}  // namespace sternway::search
