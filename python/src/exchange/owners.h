#pragma once

// The GIL, and letting go of what Python owns from threads that may not hold it.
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

/// For `atexit`: stops putting releases off, and notes which thread ends the interpreter.
void begin_exit() noexcept;

/// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which aborts the
/// process in a C++ frame. Called on the way out, this makes such a thread sleep instead, as it does from
/// Python 3.14.
void sleep_if_abandoned() noexcept;

/// Runs `work`, which calls Python code. A thread abandoned there sleeps before its callers, which no longer
/// have the GIL, drop their references.
template <class Work>
auto calling_python(const Work& work) {
  try {
    return work();
  } catch (...) {
    sleep_if_abandoned();
    throw;
  }
}

/// A handle on `resource` that any thread may drop.
inline std::shared_ptr<void> share(void* resource, Release release) {
  return {resource, [release](void* held) { release_with_gil(release, held); }};
}

/// The `Release` of a Python object.
inline void drop_reference(void* object) { Py_DECREF(static_cast<PyObject*>(object)); }

inline std::shared_ptr<void> share(nb::object object) {
  return share(object.release().ptr(), drop_reference);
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

/// Holds the GIL while it lives, whether or not the thread had it before.
class WithGil {
 public:
  WithGil();
  ~WithGil();
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_{};
};

}  // namespace sternway::python
