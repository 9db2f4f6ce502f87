#include "runtime/registry.h"

#include "base/check.h"

namespace sternway {

Attributes Attributes::owned() const {
  Attributes result = *this;
  if (value_ != nullptr && !owner_) {
    result.owner_ = copy_(value_);
    result.value_ = result.owner_.get();
  }
  return result;
}

void Attributes::throw_wrong_type(const std::type_info& wanted) const {
  fail<TypeError>("attributes", "the operator reads a ", wanted.name(), ", but the call passed ",
                  type_ == nullptr ? "none" : type_->name());
}

void detail::OperatorEntry::fail_for_missing_kernel(Backend backend, Layout layout, DType dtype) const {
  std::string existing;
  for (const Backend each_backend : kBackends) {
    for (const Layout each_layout : kLayouts) {
      std::string dtypes;
      for (const DType each_dtype : kAllDTypes) {
        if (kernels[slot(each_backend, each_layout, each_dtype)] == nullptr) continue;
        dtypes += join(dtypes.empty() ? "" : ", ", each_dtype);
      }
      if (dtypes.empty()) continue;
      existing +=
          join(existing.empty() ? "" : "; ", name_of(each_backend), ' ', each_layout, " (", dtypes, ')');
    }
  }
  fail<TypeError>(name, "there is no kernel for ", layout, ' ', dtype, " input on ", name_of(backend),
                  "; it has ", existing.empty() ? "none" : existing);
}

Registry& Registry::instance() {
  static Registry* const registry = [] {
    auto fresh = std::make_unique<Registry>();
    register_builtins(*fresh);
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
    if (backend == Backend::meta || backend > kBackends.back() || layout > kLayouts.back() ||
        dtype > kAllDTypes.back()) {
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
  return backend <= kBackends.back() ? runtimes_[static_cast<std::size_t>(backend)] : nullptr;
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
  std::vector<KernelKey> keys;
  for (const auto* entry : Registry::instance().entries()) {
    for (const Backend backend : kBackends) {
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
