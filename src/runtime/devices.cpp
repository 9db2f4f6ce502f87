#include <charconv>
#include <exception>
#include <optional>

#include "base/check.h"
#include "runtime/host_allocator.h"
#include "runtime/registry.h"

namespace sternway {
namespace {

bool is_accelerator(Device device) { return device != kCpu && device != kMeta; }

std::optional<Backend> backend_named(std::string_view name) {
  for (std::size_t i = 0; i < backend_count(); ++i) {
    if (name_of(static_cast<Backend>(i)) == name) return static_cast<Backend>(i);
  }
  return std::nullopt;
}

}  // namespace

DeviceRuntime& runtime_of(Device device) {
  DeviceRuntime* runtime = Registry::instance().runtime(device.backend);
  if (runtime == nullptr) {
    throw DeviceError(
        join(device, " is not available: ",
             device.backend == Backend::cuda
                 ? "this build of sternway has no CUDA back end; build it where nvcc is on the PATH"
                 : "there is no such device"));
  }
  runtime->require(device.index);
  return *runtime;
}

Device parse_device(std::string_view name) {
  const std::size_t colon = std::min(name.find(':'), name.size());
  int index = 0;
  bool valid = true;
  if (colon < name.size()) {
    const char* const end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + colon + 1, end, index);
    valid = parsed.ec == std::errc() && parsed.ptr == end && index >= 0;
  }
  const std::string_view prefix = name.substr(0, colon);
  std::optional<Backend> backend = backend_named(prefix);
  if (valid && !backend) {
    try {
      load_requested_plugins();
    } catch (const Error&) {
      if (!backend_named(prefix)) throw;  // another plug-in's failure is no reason to refuse this one
    }
    backend = backend_named(prefix);
  }
  if (!valid || !backend) {
    fail("device", "'", name, "' is not a device; names look like 'cpu', 'meta' and 'cuda:0'",
         valid ? ", and a plug-in's devices need load_plugin or STERNWAY_PLUGINS" : "");
  }
  const Device device{*backend, index};
  if (is_accelerator(device)) runtime_of(device);
  return device;
}

std::vector<Device> devices() {
  load_requested_plugins();
  std::vector<Device> found{kCpu};
  for (const Backend backend : backends()) {
    DeviceRuntime* runtime = Registry::instance().runtime(backend);
    const int count = runtime == nullptr ? 0 : runtime->device_count();
    for (int index = 0; index < count; ++index) found.push_back({backend, index});
  }
  return found;
}

void synchronize(Device device) {
  if (is_accelerator(device)) runtime_of(device).synchronize(current_context(device));
}

void wait_stream(Device device, void* waiting, void* awaited) {
  if (is_accelerator(device) && waiting != awaited)
    runtime_of(device).wait_stream(device.index, waiting, awaited);
}

void empty_cache() {
  host_allocator().empty_cache();
  std::exception_ptr first_failure;
  for (const Backend backend : backends()) {
    try {
      if (DeviceRuntime* runtime = Registry::instance().runtime(backend)) runtime->empty_cache();
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace sternway
