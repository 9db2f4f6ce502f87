// Loading plug-ins.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/backends.h"
#include "bindings.h"
#include "call.h"
#include "runtime/registry.h"
#include "sternway/plugin_host.h"

namespace sternway::python {
namespace {

std::vector<std::string> load(nb::handle path) {
  const std::string file = to_path({"load_plugin", "path"}, path);
  const WithoutGil unlocked;
  std::vector<std::string> names;
  for (const Device device : load_plugin(file)) names.push_back(to_string(device));
  return names;
}

/// A driver may load libraries late, whose destructors run before the core's own handler for the exit.
void finish_queued_work() {
  const WithoutGil unlocked;
  for (const Backend backend : backends()) {
    const int count = is_plugin(backend) ? Registry::instance().runtime(backend)->device_count() : 0;
    for (int index = 0; index < count; ++index) {
      try {
        synchronize({backend, index});
      } catch (const Error&) {
        continue;  // nobody is left to use the results
      }
    }
  }
}

}  // namespace

void bind_plugins(nb::module_& module) {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(finish_queued_work));
  module.def(
      "load_plugin", load, parameter("path"),
      "Loads an accelerator plug-in for good and returns its devices. If it raises, nothing has changed.");
  module.def(
      "set_cpu_fallback",
      [](nb::handle enabled) {
        set_cpu_fallback(to_flag({"set_cpu_fallback", "enabled"}, enabled));
      },
      parameter("enabled"),
      "Sets whether an operator that a plug-in lacks makes a round trip through the CPU instead of raising.");
  module.def("get_cpu_fallback", get_cpu_fallback, "Whether operators that a plug-in lacks run on the CPU.");
}

}  // namespace sternway::python
