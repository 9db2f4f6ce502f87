#pragma once

// Letting go of what Python owns, from threads that may not hold the GIL.
#include <nanobind/nanobind.h>

#include <memory>

namespace sternway::python {

namespace nb = nanobind;

using Release = void (*)(void* resource);

/// Calls `release(resource)` with the GIL: now if this thread holds it, otherwise soon. It never waits for
/// the GIL, since the caller may be a framework's worker for which the GIL's holder is waiting. Once the
/// interpreter has shut down, the resource is left to the operating system.
void release_with_gil(Release release, void* resource) noexcept;

/// Runs the releases that were put off. Needs the GIL.
void release_deferred() noexcept;

/// Stops putting releases off; for `atexit`.
void stop_deferring() noexcept;

/// A handle on `resource` that any thread may drop.
inline std::shared_ptr<void> share(void* resource, Release release) {
  return {resource, [release](void* held) { release_with_gil(release, held); }};
}

inline std::shared_ptr<void> share(nb::object object) {
  return share(object.release().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); });
}

/// Lets other Python threads run while it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace sternway::python
