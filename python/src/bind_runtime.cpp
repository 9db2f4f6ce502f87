// Devices, threads, memory and the list of kernels.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "call.h"
#include "sternway/kernel.h"
#include "sternway/version.h"

namespace sternway::python {
namespace {

nb::list kernel_rows() {
  nb::list rows;
  for (const KernelKey& key : kernels()) {
    rows.append(nb::make_tuple(key.op, name_of(key.backend), name_of(key.layout), name_of(key.dtype)));
  }
  return rows;
}

std::vector<std::string> device_names() {
  const WithoutGil unlocked;  // the first call may load a driver
  std::vector<std::string> names;
  for (const Device device : devices()) names.push_back(to_string(device));
  return names;
}

void wait_for(nb::handle device) {
  Call call("synchronize");
  const Device target = to_device(call["device"], device);
  call.use(target);
  call.expect_long();
  call.run([&] { synchronize(target); });
}

void resize_pool(nb::handle count) {
  const int threads = to_int({"set_num_threads", "n"}, count);
  const WithoutGil unlocked;  // the pool may be busy with another thread's call
  set_num_threads(threads);
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.attr("__version__") = version();
  module.def("_kernels", kernel_rows);
  module.def("devices", device_names, "The devices that can run kernels here, the CPU first.");
  module.def("instruction_set", instruction_set,
             "The vector instructions of the CPU kernels: 'baseline', 'avx2', 'avx512' or 'neon'.");
  module.def(
      "synchronize", wait_for, parameter("device"),
      "Waits for the stream of the innermost `stream` block for `device`, or else its default stream.");
  module.def("set_num_threads", resize_pool, parameter("n"),
             "Sets the size of the thread pool, the calling thread included. Results do not depend on it.");
  module.def("get_num_threads", get_num_threads, "The size of the thread pool.");
  module.def(
      "empty_cache",
      [] {
        release_deferred();
        const WithoutGil unlocked;
        empty_cache();
      },
      "Returns the memory that is kept for reuse to the system.");
}

}  // namespace sternway::python
