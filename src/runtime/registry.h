#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "base/backends.h"
#include "runtime/device_runtime.h"
#include "sternway/error.h"
#include "sternway/kernel.h"

namespace sternway {

struct OperatorDefinition;

/// A plug-in cannot serve a call that its kernels let through. Nothing has been written.
class UnservedCall : public TypeError {
 public:
  using TypeError::TypeError;
};

inline constexpr std::array kLayouts{Layout::dense, Layout::ragged, Layout::selected_rows, Layout::any};

namespace detail {

/// An operator and its kernels. A call holds on to the entry, so finding its kernel is an index and takes no
/// lock.
struct OperatorEntry {
  std::string name;
  std::shared_ptr<const OperatorDefinition> definition;
  std::array<std::atomic<Kernel>, kMostBackends * kLayouts.size() * kAllDTypes.size()> kernels{};

  static std::size_t slot(Backend backend, Layout layout, DType dtype) {
    const auto row = static_cast<std::size_t>(backend) * kLayouts.size() + static_cast<std::size_t>(layout);
    return row * kAllDTypes.size() + static_cast<std::size_t>(dtype);
  }

  /// Null if there is none.
  Kernel find(Backend backend, Layout layout, DType dtype) const {
    const Kernel exact = kernels[slot(backend, layout, dtype)];
    return exact != nullptr ? exact : kernels[slot(backend, Layout::any, dtype)].load();
  }

  /// Throws the TypeError that lists the kernels that do exist.
  [[noreturn]] void fail_for_missing_kernel(Backend backend, Layout layout, DType dtype) const;
};

}  // namespace detail

class Registry {
 public:
  /// The process's registry, with the built-in operators and back ends in it. It is never destroyed.
  static Registry& instance();

  const detail::OperatorEntry& add_operator(const std::string& name,
                                            std::shared_ptr<const OperatorDefinition> definition);
  void add_kernel(std::string_view op, Backend backend, Layout layout, std::span<const DType> dtypes,
                  Kernel kernel);
  void add_runtime(Backend backend, DeviceRuntime& runtime);

  const detail::OperatorEntry& entry(std::string_view op);
  std::vector<const detail::OperatorEntry*> entries();
  /// Null for the CPU, and for a back end that was not built.
  DeviceRuntime* runtime(Backend backend) const;

 private:
  detail::OperatorEntry& locked_entry(std::string_view op);

  std::mutex mutex_;
  std::deque<detail::OperatorEntry> entries_;
  std::array<std::atomic<DeviceRuntime*>, kMostBackends> runtimes_{};
};

// The two calls from the runtime up to the layers above it.

/// Registration is explicit because a linker drops static constructors from a static library.
void register_builtins(Registry& registry);

/// Loads those of STERNWAY_PLUGINS that have not loaded yet, and then throws the first failure, if any.
void load_requested_plugins();

}  // namespace sternway
