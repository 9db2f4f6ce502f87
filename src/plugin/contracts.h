#pragma once

// The kernels that plugin.h lets a plug-in register.
#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/dispatch.h"
#include "sternway/plugin.h"

namespace sternway::plugin {

/// The name under which plugin.h states what a kernel must do.
using Contract = std::string_view;

/// What composed kernels are made of.
inline constexpr auto kBasicContracts = std::to_array<Contract>(
    {"copy", "add", "subtract", "multiply", "exp", "log", "reduce_max", "reduce_sum"});

/// A plug-in's kernels.
class KernelSet {
 public:
  void set(Contract contract, DType dtype, const sternway_kernel& kernel) {
    kernels_[std::string(contract)][static_cast<std::size_t>(dtype)] = kernel;
  }

  /// `function` is null where the plug-in has none.
  const sternway_kernel& at(Contract contract, DType dtype) const {
    static constexpr sternway_kernel kNone{};
    const auto found = kernels_.find(contract);
    return found == kernels_.end() ? kNone : found->second[static_cast<std::size_t>(dtype)];
  }

  bool has(Contract contract, DType dtype) const { return at(contract, dtype).function != nullptr; }

  /// Whether it has that kernel, or those that stand_ins.h puts in its place.
  bool serves(Contract contract, DType dtype) const;

  /// Whether the basic kernels are enough to `compose` in `dtype`. The half types go through float32.
  bool composes(DType dtype) const {
    const DType wide = compute_dtype(dtype);
    return is_floating(dtype) &&
           std::ranges::all_of(kBasicContracts, [&](Contract basic) { return has(basic, wide); }) &&
           (dtype == wide || (has("cast", dtype) && has("cast", wide)));
  }

 private:
  std::map<std::string, std::array<sternway_kernel, kAllDTypes.size()>, std::less<>> kernels_;
};

}  // namespace sternway::plugin
