#pragma once

#include "plugin/contracts.h"
#include "runtime/registry.h"

namespace sternway::plugin {

/// The bits of the dtypes in which a kernel of this name is called; none for a name that plugin.h lacks.
std::uint64_t dtypes_of(Contract contract);

/// Registers a kernel for each operator and dtype that `kernels` can serve.
void register_operators(Registry& registry, Backend backend, const KernelSet& kernels);

/// The three CTC operators.
void serve_ctc(const KernelCall& call, Contract contract);

}  // namespace sternway::plugin
