#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sternway/attributes.h"
#include "sternway/context.h"
#include "sternway/view.h"

namespace sternway {

/// What a kernel gets. The arguments have passed the operator's checks, at least one output has elements, and
/// an output overlaps an input only if it is that very view and the input is declared `in_place`.
struct KernelCall {
  const Context& context;
  std::span<const View> inputs;
  std::span<const View> outputs;
  const Attributes& attributes;
};

/// Fills the outputs, on the context's stream, with temporary memory from a `Scratch`. Views have any
/// strides.
using Kernel = void (*)(const KernelCall& call);

/// Adds the kernel that serves `op` on `backend` for each of `dtypes`. Layout and dtype are those of the
/// first input whose elements are read; a kernel for the exact layout is preferred to one for `Layout::any`.
/// Throws ValueError if the operator is unknown or already has such a kernel.
void register_kernel(std::string_view op, Backend backend, Layout layout, std::span<const DType> dtypes,
                     Kernel kernel);

struct KernelKey {
  std::string op;
  Backend backend;
  Layout layout;
  DType dtype;
};

/// Every registered kernel.
std::vector<KernelKey> kernels();

}  // namespace sternway
