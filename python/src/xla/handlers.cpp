// The functions that XLA calls to run any registered operator. They never take the GIL.
//
// On the CPU an operator is two calls. `check_on_cpu` writes a message for each sequence that the operator
// would refuse, the devices agree on the first of them, and `apply_on_cpu` reports it before it runs
// anything.
// `_lower_for_cpu` in sternway/jax/_bridge.py joins the two, and says why.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <string>

#include "bindings.h"
#include "sternway/error.h"
#include "xla/call_frame.h"

namespace sternway::xla {
namespace {

using Tensors = std::vector<Tensor>;

std::size_t bytes_of(const Tensor& tensor) {
  return static_cast<std::size_t>(tensor.numel() * size_of(tensor.dtype()));
}

/// XLA maps a large result afresh on each call, and small pages cost more than the arithmetic.
void ask_for_huge_pages([[maybe_unused]] const Tensor& result) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* start = result.view().data();
  std::size_t bytes = bytes_of(result);
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

/// One sequence of each tensor, as a batch of one.
Tensors sequence_of(Tensors tensors, std::int64_t index) {
  for (Tensor& tensor : tensors) {
    View view = tensor.view();
    view.offset = index * view.strides[0] * size_of(view.dtype);
    view.shape[0] = 1;
    tensor = Tensor::borrow(view);
  }
  return tensors;
}

/// Adds the optional inputs that were left off the end, as undefined tensors.
Tensors all_inputs(const Request& request, Tensors inputs) {
  inputs.resize(std::max(inputs.size(), request.op.definition().inputs.size()));
  return inputs;
}

void apply(const Request& request, const Tensors& inputs, Tensors outputs) {
  request.op.apply(all_inputs(request, inputs), request.attributes, outputs);
}

/// Why the operator's checks refuse these inputs; empty if they pass.
std::string refusal(const Request& request, const Tensors& inputs) {
  try {
    request.op.infer(all_inputs(request, inputs), request.attributes);
    return {};
  } catch (const ValueError& error) {
    return error.what();
  }
}

/// The one result is [batch, bytes]: each sequence's refusal as a C string.
void check_on_cpu(const CallFrame& frame) {
  const Request request = request_of(frame);
  const Tensors inputs = tensors_of(frame.operands, kCpu, request.batch_rank);
  const View messages = tensors_of(frame.results, kCpu, request.batch_rank).at(0).view();
  std::fill_n(messages.data<char>(), messages.numel(), '\0');
  if (refusal(request, inputs).empty()) return;
  const std::int64_t width = messages.shape[1];
  for (std::int64_t index = 0; index < messages.shape[0]; ++index) {
    refusal(request, sequence_of(inputs, index))
        .copy(messages.data<char>() + index * width, static_cast<std::size_t>(width - 1));
  }
}

/// Removes the last two operands, the index of the first sequence that was refused and its message. Returns
/// the message, with that index in place of the subscript that the sequence had as a batch of one.
std::string take_first_refusal(Tensors& operands) {
  const Tensor index = operands.at(operands.size() - 2);
  std::string message = index.numel() > 0 ? operands.back().view().data<char>() : "";
  operands.resize(operands.size() - 2);
  if (const std::size_t subscript = message.find("[0]"); subscript != std::string::npos) {
    message.replace(subscript + 1, 1, std::to_string(*index.data<std::int32_t>()));
  }
  return message;
}

void apply_on_cpu(const CallFrame& frame) {
  const Request request = request_of(frame);
  Tensors inputs = tensors_of(frame.operands, kCpu, request.batch_rank);
  const Tensors outputs = tensors_of(frame.results, kCpu, request.batch_rank);
  if (const std::string message = take_first_refusal(inputs); !message.empty()) {
    if (request.may_raise) throw ValueError(message);
    std::fprintf(stderr, "%s; under shard_map, that sequence's results are NaN\n", message.c_str());
  }
  std::ranges::for_each(outputs, ask_for_huge_pages);
  try {
    apply(request, inputs, outputs);
  } catch (const ValueError&) {
    // A refused sequence is XLA's filler, or was reported above. Its results get all bits set, which is NaN.
    for (std::int64_t index = 0; index < inputs[0].shape()[0]; ++index) {
      const Tensors sequence = sequence_of(inputs, index);
      const Tensors results = sequence_of(outputs, index);
      if (refusal(request, sequence).empty()) {
        apply(request, sequence, results);
        continue;
      }
      for (const Tensor& result : results) std::fill_n(result.view().data(), bytes_of(result), ~std::byte{});
    }
  }
}

void apply_on_cuda(const CallFrame& frame) {
  const Request request = request_of(frame);
  const Context context = cuda_context(frame);
  const ContextScope scope(context);
  apply(request, tensors_of(frame.operands, context.device, request.batch_rank),
        tensors_of(frame.results, context.device, request.batch_rank));
}

/// `body` as XLA calls it: null on success, and an error of XLA's in place of any exception.
template <void (*body)(const CallFrame&)>
Status* handler(const CallFrame* frame) noexcept {
  const auto report = [&](ErrorCode code, const char* message) {
    NewError error{.header = {sizeof(error)}, .message = message, .code = code};
    return frame->api->create_error(&error);
  };
  if (describe_handler(*frame)) return nullptr;
  try {
    check_interface(*frame);
    body(*frame);
    return nullptr;
  } catch (const ValueError& error) {
    return report(ErrorCode::invalid_argument, error.what());
  } catch (const MemoryError& error) {
    return report(ErrorCode::resource_exhausted, error.what());
  } catch (const std::exception& error) {
    return report(ErrorCode::internal, error.what());
  } catch (...) {
    return report(ErrorCode::internal, "an operator threw an unknown exception");
  }
}

}  // namespace
}  // namespace sternway::xla

namespace sternway::python {

void bind_xla(nb::module_& module) {
  module.def("_xla_handlers", [] {
    nb::dict capsules;
    capsules["cpu"] = nb::capsule(reinterpret_cast<void*>(xla::handler<xla::apply_on_cpu>));
    capsules["cuda"] = nb::capsule(reinterpret_cast<void*>(xla::handler<xla::apply_on_cuda>));
    capsules["check"] = nb::capsule(reinterpret_cast<void*>(xla::handler<xla::check_on_cpu>));
    return capsules;
  });
}

}  // namespace sternway::python
