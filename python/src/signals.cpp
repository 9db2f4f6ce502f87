#include "signals.h"

#include <pthread.h>

#include "exchange/owners.h"

namespace sternway::python {
namespace {

using Clock = std::chrono::steady_clock;

// Getting the GIL from a busy thread takes up to 5 ms, so a shorter period would slow the call.
constexpr std::chrono::milliseconds kSignalPeriod{50};

unsigned long main_thread = 0;

}  // namespace

void find_main_thread() {
  main_thread =
      nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

HandlingSignals::HandlingSignals()
    : due_(Clock::now() + kSignalPeriod),
      scope_(PyThread_get_thread_ident() == main_thread ? handle_if_due : nullptr, this) {}

void HandlingSignals::handle_if_due(void* self) {
  Clock::time_point& due = static_cast<HandlingSignals*>(self)->due_;
  if (Clock::now() < due) return;
  {
    const InterruptScope held_off(nullptr);  // a handler may call the library
    const WithGil locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  due = Clock::now() + kSignalPeriod;
}

}  // namespace sternway::python
