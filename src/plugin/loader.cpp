// Starting a plug-in, and making it a back end once nothing can fail any more.
#include <pthread.h>

#include <cstdlib>

#include "plugin/library.h"
#include "plugin/operators.h"
#include "plugin/status.h"
#include "runtime/environment.h"
#include "runtime/fork.h"
#include "sternway/plugin_host.h"

namespace sternway {
namespace plugin {
namespace {

/// Collects the kernels that `start` registers.
struct Host : sternway_host {
  Host() : sternway_host{sizeof(sternway_host), STERNWAY_PLUGIN_VERSION, receive} {}

  void add(const sternway_kernel& kernel) {
    if (kernel.name == nullptr || kernel.function == nullptr)
      throw ValueError("a kernel needs a size, a name and a function");
    const Contract contract = kernel.name;
    std::uint64_t dtypes = dtypes_of(contract);
    if (dtypes == 0) throw UnservedCall(join("plugin.h has no kernel named '", kernel.name, "'"));
    if ((kernel.flags & ~std::uint64_t{STERNWAY_KERNEL_NEEDS_CONTIGUOUS | STERNWAY_KERNEL_EXTENDED_DTYPES}) !=
        0)
      throw UnservedCall(
          join("the flags of '", kernel.name, "' are ", kernel.flags, ", which this host lacks"));
    if (contract == "copy" && (kernel.flags & STERNWAY_KERNEL_NEEDS_CONTIGUOUS) != 0)
      throw ValueError("'copy' must take any strides");
    // A plug-in that predates the extended dtypes may have set their bits without meaning them.
    if ((kernel.flags & STERNWAY_KERNEL_EXTENDED_DTYPES) == 0) dtypes &= STERNWAY_ALL_DTYPES;
    for (const DType dtype : kAllDTypes) {
      if ((kernel.dtypes & dtypes & STERNWAY_DTYPE_BIT(static_cast<int>(dtype))) == 0) continue;
      if (kernels.has(contract, dtype))
        throw ValueError(join("'", kernel.name, "' has two kernels for ", dtype));
      kernels.set(contract, dtype, kernel);
    }
  }

  static sternway_status receive(const sternway_host* host, const sternway_kernel* kernel,
                                 sternway_error* error) noexcept {
    auto& self = *static_cast<Host*>(const_cast<sternway_host*>(host));
    try {
      self.add(at_host_size(kernel));
      return STERNWAY_OK;
    } catch (const UnservedCall& unknown) {
      return sternway_fail(error, STERNWAY_NOT_SUPPORTED, unknown.what());
    } catch (const std::exception& mistake) {
      self.refused = true;
      sternway_fail(&self.refusal, STERNWAY_FAILED, mistake.what());
      return sternway_fail(error, STERNWAY_FAILED, mistake.what());
    }
  }

  KernelSet kernels;
  /// It fails the load even if `start` takes no notice.
  bool refused = false;
  Message refusal;
};

struct Loaded {
  void* handle;
  std::string path;
  Runtime* runtime;
};

struct Loader {
  std::mutex mutex;
  std::vector<Loaded> loaded;
  /// Those of STERNWAY_PLUGINS that have loaded; their paths may be relative to a folder that has been left.
  std::vector<std::string> requested;
};

/// Takes no lock and no memory.
template <void (Runtime::*Leave)() noexcept>
void leave_all() {
  for (std::size_t i = 0; i < backend_count(); ++i) {
    const auto backend = static_cast<Backend>(i);
    if (is_plugin(backend)) (static_cast<Runtime*>(Registry::instance().runtime(backend))->*Leave)();
  }
}

/// Never destroyed, like the plug-ins.
Loader& loader() {
  static Loader* const instance = [] {
    auto* const fresh = new Loader;
    fresh->loaded.reserve(kMostBackends);
    renew_after_fork<Loader>(fresh->mutex);
    pthread_atfork(nullptr, nullptr, leave_all<&Runtime::leave_for_fork>);
    return fresh;
  }();
  return *instance;
}

std::unique_ptr<Runtime> started(const std::string& path, const Tables& tables, Backend backend) {
  const std::size_t cache_limit = cache_limit_setting();
  const auto host = std::make_unique<Host>();
  const auto fail_start = [&](const auto&... reason) {
    fail_load<PluginStartError>(path, "failed to start: ", reason...);
  };
  void* state = nullptr;
  Message message;
  if (const sternway_status status = tables.plugin.start(host.get(), &state, &message); status != STERNWAY_OK)
    fail_start(message.text(status));
  try {
    if (host->refused) fail_start("register_kernel: ", host->refusal.text(STERNWAY_FAILED));
    std::int32_t count = 0;
    Message counting;
    if (const sternway_status status = tables.devices.count(state, &count, &counting); status != STERNWAY_OK)
      fail_start("count: ", counting.text(status));
    constexpr int kMostDevices = 1 << 16;
    if (count < 1 || count > kMostDevices) fail_start("it counts ", count, " devices");
    return std::make_unique<Runtime>(backend, tables, state, host->kernels, count, cache_limit);
  } catch (const std::exception& error) {
    Message stopping;
    const sternway_status status = tables.plugin.stop != nullptr ? tables.plugin.stop(state, &stopping) : 0;
    if (status == STERNWAY_OK) throw;
    throw PluginStartError(join(error.what(), "; then stop failed: ", stopping.text(status)));
  }
}

/// The error that is being handled, as the first of `Kinds` that it is, with where its path came from.
template <class... Kinds>
std::exception_ptr blaming_the_setting(const Error& error) {
  const std::string message = join(error.what(), " (from STERNWAY_PLUGINS)");
  std::exception_ptr renamed = std::current_exception();
  static_cast<void>(((dynamic_cast<const Kinds*>(&error) != nullptr &&
                      (renamed = std::make_exception_ptr(Kinds(message)))) ||
                     ...));
  return renamed;
}

/// Needs the loader's lock.
Runtime& load(const std::string& path) {
  Registry& registry = Registry::instance();
  Library library(path);
  const std::string_view name = library.tables.plugin.name;
  for (const Loaded& earlier : loader().loaded) {
    if (earlier.runtime->name() != name) continue;
    if (earlier.handle == library.handle.get()) return *earlier.runtime;
    fail_load<PluginError>(path, "is named '", name, "', but '", earlier.path, "' has taken that name");
  }
  for (const Backend existing : backends()) {
    if (name_of(existing) == name)
      fail_load<PluginError>(path, "is named '", name, "', like a built-in back end");
  }
  if (backend_count() == kMostBackends)
    fail_load<PluginError>(path, "is one too many: a process can have ", loader().loaded.size(), " plug-ins");

  // From here on the library stays open, since even a failed start may have left a driver's threads in it.
  Loaded entry{library.handle.release(), path, nullptr};
  const auto backend = static_cast<Backend>(backend_count());
  Runtime& runtime = *started(path, library.tables, backend).release();
  entry.runtime = &runtime;
  loader().loaded.push_back(std::move(entry));
  registry.add_runtime(backend, runtime);
  register_operators(registry, backend, runtime.kernels());
  publish_backend(runtime.name().c_str());
  // After each start, so that it runs before that library's own destructors.
  std::atexit(leave_all<&Runtime::leave_for_exit>);
  return runtime;
}

}  // namespace
}  // namespace plugin

std::vector<Device> load_plugin(const std::string& path) {
  const std::lock_guard lock(plugin::loader().mutex);
  return plugin::load(path).devices();
}

void load_requested_plugins() {
#ifdef __GLIBC__
  const char* const setting = secure_getenv("STERNWAY_PLUGINS");  // ignored by a set-user-ID program
#else
  const char* const setting = std::getenv("STERNWAY_PLUGINS");
#endif
  if (setting == nullptr) return;
  plugin::Loader& loader = plugin::loader();
  const std::lock_guard lock(loader.mutex);
  // One that fails does not keep the others from loading.
  std::exception_ptr first_failure;
  std::istringstream paths(setting);
  for (std::string path; std::getline(paths, path, ':');) {
    if (path.empty() || std::count(loader.requested.begin(), loader.requested.end(), path) > 0) continue;
    try {
      plugin::load(path);
      loader.requested.push_back(path);
    } catch (const Error& error) {
      if (!first_failure) {
        first_failure = plugin::blaming_the_setting<PluginNotFoundError, InvalidPluginError,
                                                    PluginVersionError, PluginStartError, PluginError>(error);
      }
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace sternway
