#include "progress.h"

namespace sternway::python {
namespace {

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
