#include <charconv>

#include "base/check.h"
#include "runtime/host_allocator.h"
#include "runtime/registry.h"

namespace sternway {
namespace {

bool is_accelerator(Device device) { return device != kCpu && device != kMeta; }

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
  for (const Backend backend : kBackends) {
    if (!valid || name_of(backend) != name.substr(0, colon)) continue;
    const Device device{backend, index};
    if (is_accelerator(device)) runtime_of(device);
    return device;
  }
  fail("device", "'", name, "' is not a device; names look like 'cpu', 'meta' and 'cuda:0'");
}

std::vector<Device> devices() {
  std::vector<Device> found{kCpu};
  for (const Backend backend : kBackends) {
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
  for (const Backend backend : kBackends) {
    if (DeviceRuntime* runtime = Registry::instance().runtime(backend)) runtime->empty_cache();
  }
}

}  // namespace sternway
