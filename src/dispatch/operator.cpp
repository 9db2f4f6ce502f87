// Registering operators, and the path that every call takes from tensors to a kernel.
#include "sternway/operator.h"

#include <new>

#include "autograd/tape.h"
#include "base/check.h"
#include "base/overlap.h"
#include "dispatch/define.h"
#include "dispatch/round_trip.h"
#include "dispatch/small_vector.h"
#include "runtime/profiler.h"
#include "runtime/staging.h"
#include "tensor/watch.h"

namespace sternway {
namespace {

using detail::rule_at;
using detail::TensorAccess;

template <class Rule>
void check_count(const OperatorDefinition& op, const char* what, const std::vector<Rule>& rules,
                 std::size_t count) {
  if (rules.back().repeated ? count < rules.size() : count != rules.size()) {
    fail(op.name, "it got ", count, ' ', what, ", but needs ", rules.back().repeated ? "at least " : "",
         rules.size());
  }
}

/// The input that picks the kernel, after checking that the others are present and on its device.
const Tensor& leading_input(const OperatorDefinition& op, std::span<const Tensor> inputs) {
  const Tensor* leader = nullptr;
  const InputRule* leader_rule = nullptr;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputRule& rule = rule_at(op.inputs, i);
    if (!inputs[i].defined()) {
      if (!rule.optional) fail(op.name, rule.name, " is missing");
    } else if (rule.shape_only) {
      continue;
    } else if (leader == nullptr) {
      leader = &inputs[i];
      leader_rule = &rule;
    } else if (const Device device = inputs[i].device();
               device != leader->device() && !(rule.may_be_on_host && device == kCpu)) {
      fail(op.name, rule.name, " is on ", device, ", but ", leader_rule->name, " is on ", leader->device(),
           "; they must be on one device");
    }
  }
  if (leader == nullptr) fail(op.name, "it needs at least one input with elements");
  return *leader;
}

/// Null on `kMeta`, which accepts whatever some real back end does, and for a round trip through the CPU.
Kernel kernel_for(const detail::OperatorEntry& entry, const Tensor& leader) {
  const Backend backend = leader.device().backend;
  const auto find = [&](Backend on) { return entry.find(on, leader.layout(), leader.dtype()); };
  if (const Kernel kernel = find(backend)) return kernel;
  if (backend == Backend::meta) {
    for (std::size_t other = 0; other < backend_count(); ++other) {
      if (find(static_cast<Backend>(other)) != nullptr) return nullptr;
    }
  }
  if (may_round_trip(entry, leader)) return nullptr;
  entry.fail_for_missing_kernel(backend, leader.layout(), leader.dtype());
}

void check_outs_apart(std::string_view op, std::span<const Tensor> outs, Device device) {
  const auto given = [&](const Tensor& out) { return out.defined() && out.device() == device; };
  if (device == kMeta || std::count_if(outs.begin(), outs.end(), given) < 2) return;
  std::vector<const View*> views;
  for (const Tensor& out : outs) views.push_back(given(out) ? &out.view() : nullptr);
  if (const auto pair = find_certain_overlap(views)) {
    fail(op, "out[", pair->second, "] shares memory with out[", pair->first,
         "], but results must not overlap");
  }
}

/// Whether a kernel that writes straight into output `index` could spoil an input before reading it.
bool needs_temporary(const OperatorDefinition& op, std::span<const View> inputs, const View& out,
                     std::size_t index) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputRule& rule = rule_at(op.inputs, i);
    if (!inputs[i].defined || rule.shape_only || !may_overlap(inputs[i], out)) continue;
    if (!(rule.in_place && index == 0 && same_elements(inputs[i], out))) return true;
  }
  return false;
}

/// Back ends and allocators do not know which operator they serve, so its name is added here.
template <class Work>
void naming_failures(std::string_view op, const Work& work) {
  try {
    work();
  } catch (const MemoryError& error) {
    fail<MemoryError>(op, error.what());
  } catch (const DeviceError& error) {
    fail<DeviceError>(op, error.what());
  } catch (const std::bad_alloc&) {
    fail<MemoryError>(op, "the host is out of memory");
  }
}

void run_kernel(const OperatorDefinition& op, Kernel kernel, const Context& context,
                std::span<const Tensor> inputs, const Attributes& attributes,
                std::span<const OutputSpec> specs, std::span<const Tensor> given,
                std::span<const Tensor> results) {
  const SmallVector<View, 6> input_views(inputs.size(),
                                         [&](std::size_t i) { return detail::kernel_view(inputs[i]); });
  std::vector<std::pair<std::size_t, Tensor>> temporaries;
  bool has_work = false;
  const SmallVector<View, 4> output_views(results.size(), [&](std::size_t i) {
    View view = detail::kernel_view(results[i]);
    if (!view.defined) view.shape = specs[i].shape;
    has_work = has_work || (view.defined && view.numel() > 0);
    if (view.defined && given[i].defined() && needs_temporary(op, input_views.span(), view, i)) {
      const Tensor temporary = detail::allocate(op.name, context, view.shape, view.dtype);
      view = detail::kernel_view(
          temporaries.emplace_back(i, detail::with_layout_of(temporary, results[i])).second);
    }
    return view;
  });
  if (!has_work) return;
  naming_failures(op.name, [&] {
    run_profiled(op.name, kernel, {context, input_views.span(), output_views.span(), attributes});
    for (const auto& [index, temporary] : temporaries)
      copy_view(context, temporary.view(), results[index].view());
  });
}

/// The elements of a dense tensor that the tape has nothing to do with; null for any other.
const detail::TensorData* plain_data(const Tensor& tensor) {
  const detail::TensorData* const data = TensorAccess::data(tensor).get();
  return data != nullptr && !TensorAccess::structure(tensor) && !data->is_leaf && !data->node ? data
                                                                                              : nullptr;
}

/// Whether a kernel can write `target` while it reads `source`.
bool can_write_beside(const detail::TensorData& target, const detail::TensorData& source,
                      const InputRule& rule) {
  // Two of the library's own allocations never overlap.
  const bool apart = source.storage != target.storage && source.storage->allocator != nullptr &&
                     target.storage->allocator != nullptr;
  return apart || !may_overlap(source.view, target.view) ||
         (rule.in_place && same_elements(source.view, target.view));
}

/// A short cut for the call of an inner loop: dense inputs and a new or contiguous result on one built-in
/// device, with no tape and no temporary. False, with nothing done, for any other call, whose errors
/// `apply_in_full` finds.
bool try_plain_call(const detail::OperatorEntry& entry, std::span<const Tensor> inputs,
                    const Attributes& attributes, Tensor& out) {
  constexpr std::size_t kMostInputs = 4;
  const OperatorDefinition& op = *entry.definition;
  if (inputs.size() > kMostInputs || op.inputs[0].shape_only || !inputs[0].defined()) return false;
  const View& first = TensorAccess::data(inputs[0])->view;
  const detail::TensorData* const target = plain_data(out);
  if (out.defined() && (target == nullptr || target->view.device != first.device ||
                        !target->storage->writable || !target->view.is_contiguous())) {
    return false;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const detail::TensorData* const source = plain_data(inputs[i]);
    if (source == nullptr || source->view.device != first.device) return false;
    if (target != nullptr && !can_write_beside(*target, *source, rule_at(op.inputs, i))) return false;
  }
  const Kernel kernel = entry.find(first.device.backend, Layout::dense, first.dtype);
  if (kernel == nullptr || is_plugin(first.device.backend)) return false;
  OutputSpec spec;
  op.infer({op.name, inputs, attributes, {&spec, 1}});
  if (!spec.needed || spec.layout_of.defined()) return false;
  if (target != nullptr && (spec.dtype != target->view.dtype || spec.shape != target->view.shape))
    return false;

  const Context context = current_context(first.device);
  Tensor fresh = target == nullptr ? detail::allocate(op.name, context, spec.shape, spec.dtype) : Tensor();
  const View& output = (target == nullptr ? TensorAccess::data(fresh).get() : target)->view;
  if (output.numel() == 0) return false;
  const SmallVector<View, kMostInputs> copies(
      inputs.size() > 1 ? inputs.size() : 0,
      [&](std::size_t i) -> const View& { return TensorAccess::data(inputs[i])->view; });
  naming_failures(op.name, [&] {
    run_profiled(
        op.name, kernel,
        {context, inputs.size() > 1 ? copies.span() : std::span(&first, 1), {&output, 1}, attributes});
  });
  if (target == nullptr) {
    out = std::move(fresh);
  } else {
    detail::Watch::report_write(*target);
  }
  return true;
}

[[gnu::noinline]] void apply_in_full(const detail::OperatorEntry& entry, std::span<const Tensor> inputs,
                                     const Attributes& attributes, std::span<Tensor> outputs) {
  const OperatorDefinition& op = *entry.definition;
  const Tensor& leader = leading_input(op, inputs);
  const Kernel kernel = kernel_for(entry, leader);
  SmallVector<OutputSpec, 2> spec_storage(outputs.size(), [](std::size_t) { return OutputSpec(); });
  const auto specs = spec_storage.span();
  op.infer({op.name, inputs, attributes, specs});

  const Context context = current_context(leader.device());
  const SmallVector<Tensor, 2> result_storage(outputs.size(), [&](std::size_t i) {
    const OutputSpec& spec = specs[i];
    if (!spec.needed) return Tensor();
    const Tensor& model = spec.layout_of;
    if (model.defined() && model.layout() != Layout::dense &&
        (spec.shape.empty() || spec.shape[0] != model.shape()[0])) {
      fail(op.name, "a result of shape ", spec.shape, " cannot take the layout of a value with ",
           model.shape()[0], " rows");
    }
    if (outputs[i].defined()) check_out(op.name, outputs[i], spec, context.device);
    return detail::with_layout_of(
        outputs[i].defined() ? outputs[i] : detail::allocate(op.name, context, spec.shape, spec.dtype),
        model);
  });
  const auto results = result_storage.span();

  if (outputs.size() > 1) check_outs_apart(op.name, outputs, context.device);
  const auto node = detail::begin_node(op, inputs, attributes);
  bool done = kernel != nullptr || context.device == kMeta;
  try {
    if (kernel != nullptr) run_kernel(op, kernel, context, inputs, attributes, specs, outputs, results);
  } catch (const UnservedCall& refusal) {
    if (!may_round_trip(entry, leader)) fail<TypeError>(op.name, refusal.what());
    done = false;
  }
  if (!done)
    naming_failures(op.name, [&] { round_trip(Operator(entry), context, inputs, attributes, results); });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].defined() && results[i].defined()) {
      // Whatever produced the old contents no longer describes the tensor.
      outputs[i].mark_modified();
      TensorAccess::data(outputs[i])->node.reset();
    }
    outputs[i] = results[i];
  }
  if (node) detail::finish_node(node, results);
}

}  // namespace

void check_out(std::string_view op, const Tensor& out, const OutputSpec& spec, Device device) {
  const View& view = out.view();
  if (view.shape != spec.shape)
    fail(op, "out has shape ", view.shape, ", but the result has shape ", spec.shape);
  if (view.dtype != spec.dtype)
    fail<TypeError>(op, "out has dtype ", view.dtype, ", but the result is ", spec.dtype);
  if (view.device != device) fail(op, "out is on ", view.device, ", but the result is on ", device);
  if (!out.writable()) fail(op, "out is read-only");
  if (may_overlap_itself(view)) {
    fail(op, "out has strides ", view.strides, " on shape ", view.shape,
         ", but its elements must not overlap");
  }
  // A dense `out` can take a ragged result's values, but a row-sparse one's would pass for the rows it stands
  // for.
  const bool sparse = spec.layout_of.defined() && spec.layout_of.layout() == Layout::selected_rows;
  if ((sparse || out.layout() != Layout::dense) && !detail::same_layout(out, spec.layout_of)) {
    fail(op, "out is ", out.layout(), ", but does not have the splits or rows of the result");
  }
  if (TensorAccess::data(out)->is_leaf && detail::is_recording()) {
    fail(op, "out requires a gradient, so it cannot be overwritten while the tape records; detach it first");
  }
}

const OperatorDefinition& Operator::definition() const { return *entry_->definition; }

void Operator::apply(std::span<const Tensor> inputs, const Attributes& attributes,
                     std::span<Tensor> outputs) const {
  const OperatorDefinition& op = definition();
  check_count(op, "inputs", op.inputs, inputs.size());
  check_count(op, "outputs", op.outputs, outputs.size());
  if (outputs.size() == 1 && try_plain_call(*entry_, inputs, attributes, outputs[0])) return;
  apply_in_full(*entry_, inputs, attributes, outputs);
}

Tensor Operator::operator()(std::initializer_list<Tensor> inputs, const Attributes& attributes,
                            const Tensor& out) const {
  Tensor result = out;
  apply({inputs.begin(), inputs.size()}, attributes, {&result, 1});
  return result;
}

Operator define(Registry& registry, OperatorDefinition definition) {
  const auto repeats_early = [](const auto& rules) {
    return std::any_of(rules.begin(), rules.end() - 1, [](const auto& rule) { return rule.repeated; });
  };
  const std::string name = definition.name;
  if (name.empty() || definition.inputs.empty() || definition.outputs.empty() ||
      definition.infer == nullptr) {
    fail("register_operator", "'", name, "' needs a name, an input, an output and a shape rule");
  }
  if (repeats_early(definition.inputs) || repeats_early(definition.outputs)) {
    fail("register_operator", "'", name, "' may repeat only its last input and its last output");
  }
  return Operator(registry.add_operator(name, std::make_shared<OperatorDefinition>(std::move(definition))));
}

Operator register_operator(OperatorDefinition definition) {
  return define(Registry::instance(), std::move(definition));
}

Operator find_operator(std::string_view name) { return Operator(Registry::instance().entry(name)); }

std::vector<Operator> operators() {
  std::vector<Operator> all;
  for (const auto* entry : Registry::instance().entries()) all.emplace_back(*entry);
  return all;
}

}  // namespace sternway
