#include "progress.h"

#include <unistd.h>

namespace sternway::python {
namespace {

/// Holds the GIL while it lives, whether or not the thread had it before.
class WithGil {
 public:
  WithGil() {
    try {
      state_ = PyGILState_Ensure();
    } catch (...) {
      while (true) pause();  // a daemon thread at exit, as in ~WithoutGil
    }
  }
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_{};
};

void report(nb::handle progress, double fraction) {
  if (progress.is_none() && fraction == 1) return;
  const WithGil locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  if (!progress.is_none()) progress(fraction);
}

}  // namespace

std::function<void(double)> to_progress(const Argument& argument, nb::handle progress) {
  if (!progress.is_none() && PyCallable_Check(progress.ptr()) == 0) {
    fail_type(argument, progress, "a function or None");
  }
  return [progress](double fraction) { report(progress, fraction); };
}

}  // namespace sternway::python
