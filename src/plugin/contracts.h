#pragma once

// The kernels that plugin.h lets a plug-in register.
#include <array>
#include <string_view>

#include "base/dispatch.h"
#include "sternway/dtype.h"
#include "sternway/plugin.h"

namespace sternway::plugin {

/// The basic kernels come first.
enum class Contract : std::uint8_t {
  copy,
  add,
  subtract,
  multiply,
  exp,
  log,
  reduce_max,
  reduce_sum,
  cast,
  softmax,
  log_softmax,
  softmax_grad,
  log_softmax_grad,
  logsumexp,
  logsumexp_grad,
  frame,
  overlap_add,
  concat,
  split,
  sum_rows,
  ctc_loss,
  ctc_loss_and_grad,
  ctc_loss_grad,
};

struct ContractTerms {
  std::string_view name;
  std::uint64_t dtypes = STERNWAY_FLOATING_DTYPES;
};

/// In the order of `Contract`.
inline constexpr auto kContracts = std::to_array<ContractTerms>({
    {"copy", STERNWAY_ALL_DTYPES},
    {"add"},
    {"subtract"},
    {"multiply"},
    {"exp"},
    {"log"},
    {"reduce_max"},
    {"reduce_sum"},
    {"cast", STERNWAY_ALL_DTYPES},
    {"softmax"},
    {"log_softmax"},
    {"softmax_grad"},
    {"log_softmax_grad"},
    {"logsumexp"},
    {"logsumexp_grad"},
    {"frame", STERNWAY_ALL_DTYPES},
    {"overlap_add", STERNWAY_INTEGER_DTYPES | STERNWAY_FLOATING_DTYPES},
    {"concat", STERNWAY_ALL_DTYPES},
    {"split", STERNWAY_ALL_DTYPES},
    {"sum_rows", STERNWAY_ALL_DTYPES},
    {"ctc_loss"},
    {"ctc_loss_and_grad"},
    {"ctc_loss_grad"},
});
static_assert(kContracts.size() == static_cast<std::size_t>(Contract::ctc_loss_grad) + 1);

constexpr const ContractTerms& terms_of(Contract contract) {
  return kContracts[static_cast<std::size_t>(contract)];
}

/// A plug-in's kernels. `function` is null where it has none.
class KernelSet {
 public:
  sternway_kernel& at(Contract contract, DType dtype) { return kernels_[slot(contract, dtype)]; }
  const sternway_kernel& at(Contract contract, DType dtype) const { return kernels_[slot(contract, dtype)]; }

  bool has(Contract contract, DType dtype) const { return at(contract, dtype).function != nullptr; }

  /// Whether `contract` can be made of the basic kernels. The half types go through float32.
  bool composes(Contract contract, DType dtype) const {
    if (contract < Contract::softmax || contract > Contract::logsumexp_grad || !is_floating(dtype))
      return false;
    const DType wide = compute_dtype(dtype);
    for (int basic = 0; basic <= static_cast<int>(Contract::reduce_sum); ++basic) {
      if (!has(static_cast<Contract>(basic), wide)) return false;
    }
    return dtype == wide || (has(Contract::cast, dtype) && has(Contract::cast, wide));
  }

 private:
  static std::size_t slot(Contract contract, DType dtype) {
    return static_cast<std::size_t>(contract) * kAllDTypes.size() + static_cast<std::size_t>(dtype);
  }

  std::array<sternway_kernel, kContracts.size() * kAllDTypes.size()> kernels_{};
};

}  // namespace sternway::plugin
