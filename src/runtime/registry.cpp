#include "runtime/registry.h"

#include "base/check.h"
#include "runtime/fork.h"

namespace sternway {
namespace {

template <class Condition>
std::string dtypes_where(const Condition& holds) {
  std::string text;
  for (const DType dtype : kAllDTypes) {
    if (holds(dtype)) text += join(text.empty() ? "" : ", ", dtype);
  }
  return text;
}

/// "softmax, add (float32); assign (int32, float32)"
std::string operators_on(Backend backend) {
  std::vector<std::pair<std::string, std::string>> groups;
  for (const auto* entry : Registry::instance().entries()) {
    const std::string dtypes =
        dtypes_where([&](DType dtype) { return entry->find(backend, Layout::dense, dtype) != nullptr; });
    if (dtypes.empty()) continue;
    const auto group =
        std::find_if(groups.begin(), groups.end(), [&](const auto& each) { return each.first == dtypes; });
    if (group == groups.end()) {
      groups.emplace_back(dtypes, entry->name);
    } else {
      group->second += ", " + entry->name;
    }
  }
  std::string text;
  for (const auto& [dtypes, names] : groups) text += join(text.empty() ? "" : "; ", names, " (", dtypes, ')');
  return text.empty() ? "no operators" : text;
}

}  // namespace

void detail::OperatorEntry::fail_for_missing_kernel(Backend backend, Layout layout, DType dtype) const {
  const std::string lack =
      join("there is no kernel for ", layout, ' ', dtype, " input on ", name_of(backend));
  if (is_plugin(backend)) {
    fail<TypeError>(name, lack, ", which has ", operators_on(backend),
                    find(Backend::cpu, layout, dtype) != nullptr
                        ? ". Move the input to the CPU, or let set_cpu_fallback do that"
                        : "");
  }
  std::string existing;
  for (const Backend each_backend : backends()) {
    for (const Layout each_layout : kLayouts) {
      const std::string dtypes =
          dtypes_where([&](DType each) { return kernels[slot(each_backend, each_layout, each)] != nullptr; });
      if (dtypes.empty()) continue;
      existing +=
          join(existing.empty() ? "" : "; ", name_of(each_backend), ' ', each_layout, " (", dtypes, ')');
    }
  }
  fail<TypeError>(name, lack, "; it has ", existing.empty() ? "none" : existing);
}

Registry& Registry::instance() {
  static Registry* const registry = [] {
    auto fresh = std::make_unique<Registry>();
    register_builtins(*fresh);
    hold_across_fork<Registry>(fresh->mutex_);
    return fresh.release();
  }();
  return *registry;
}

const detail::OperatorEntry& Registry::add_operator(const std::string& name,
                                                    std::shared_ptr<const OperatorDefinition> definition) {
  const std::lock_guard lock(mutex_);
  for (const auto& existing : entries_) {
    if (existing.name == name) fail("register_operator", "the name '", name, "' is taken");
  }
  auto& added = entries_.emplace_back();
  added.name = name;
  added.definition = std::move(definition);
  return added;
}

void Registry::add_kernel(std::string_view op, Backend backend, Layout layout, std::span<const DType> dtypes,
                          Kernel kernel) {
  constexpr std::string_view kOp = "register_kernel";
  const std::lock_guard lock(mutex_);
  auto& target = locked_entry(op);
  if (kernel == nullptr) fail(kOp, "the kernel for '", op, "' is null");
  for (const DType dtype : dtypes) {
    if (backend == Backend::meta || (is_plugin(backend) && runtime(backend) == nullptr) ||
        layout > kLayouts.back() || dtype > kAllDTypes.back()) {
      fail(kOp, "no kernel can serve ", layout, ' ', dtype, " on ", name_of(backend));
    }
    if (target.kernels[detail::OperatorEntry::slot(backend, layout, dtype)] != nullptr) {
      fail(kOp, "'", op, "' already has a kernel for ", layout, ' ', dtype, " on ", name_of(backend));
    }
  }
  for (const DType dtype : dtypes)
    target.kernels[detail::OperatorEntry::slot(backend, layout, dtype)] = kernel;
}

void Registry::add_runtime(Backend backend, DeviceRuntime& runtime) {
  runtimes_[static_cast<std::size_t>(backend)] = &runtime;
}

DeviceRuntime* Registry::runtime(Backend backend) const {
  const auto index = static_cast<std::size_t>(backend);
  return index < runtimes_.size() ? runtimes_[index].load() : nullptr;
}

detail::OperatorEntry& Registry::locked_entry(std::string_view op) {
  for (auto& existing : entries_) {
    if (existing.name == op) return existing;
  }
  fail("registry", "there is no operator named '", op, "'");
}

const detail::OperatorEntry& Registry::entry(std::string_view op) {
  const std::lock_guard lock(mutex_);
  return locked_entry(op);
}

std::vector<const detail::OperatorEntry*> Registry::entries() {
  const std::lock_guard lock(mutex_);
  std::vector<const detail::OperatorEntry*> result;
  for (const auto& existing : entries_) result.push_back(&existing);
  return result;
}

void register_kernel(std::string_view op, Backend backend, Layout layout, std::span<const DType> dtypes,
                     Kernel kernel) {
  Registry::instance().add_kernel(op, backend, layout, dtypes, kernel);
}

std::vector<KernelKey> kernels() {
  load_requested_plugins();
  const std::vector<Backend> all = backends();
  std::vector<KernelKey> keys;
  for (const auto* entry : Registry::instance().entries()) {
    for (const Backend backend : all) {
      for (const Layout layout : kLayouts) {
        for (const DType dtype : kAllDTypes) {
          if (entry->kernels[detail::OperatorEntry::slot(backend, layout, dtype)] == nullptr) continue;
          keys.push_back({entry->name, backend, layout, dtype});
        }
      }
    }
  }
  return keys;
}

}  // namespace sternway
