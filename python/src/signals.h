#pragma once

#include <chrono>

#include "base/interrupt.h"

namespace sternway::python {

/// Notes which thread is Python's main one, the only one that handles signals. Needs the GIL.
void find_main_thread();

/// While it lives, kernels that the main thread calls without the GIL run Python's signal handlers every few
/// hundredths of a second. An exception from one, such as Ctrl-C's, ends the call.
class HandlingSignals {
 public:
  HandlingSignals();

 private:
  static void handle_if_due(void* self);

  std::chrono::steady_clock::time_point due_;
  InterruptScope scope_;
};

}  // namespace sternway::python
