// Registering operators, and the path that every call takes from tensors to a kernel.
#include "sternway/operator.h"

#include <new>

#include "autograd/tape.h"
#include "base/check.h"
#include "base/host_memory.h"
#include "base/overlap.h"
#include "base/small_vector.h"
#include "dispatch/define.h"
#include "dispatch/round_trip.h"
#include "runtime/profiler.h"
#include "runtime/staging.h"
#include "tensor/watch.h"

namespace sternway {
namespace {

using detail::rule_at;
using detail::TensorAccess;

/// `Tensor::view` for a tensor that is known to be defined; this one is inlined.
const View& view_of(const Tensor& tensor) { return TensorAccess::data(tensor)->view; }

template <class Rule>
[[noreturn, gnu::cold]] void fail_count(const OperatorDefinition& op, const char* what,
                                        const std::vector<Rule>& rules, std::size_t count) {
  const Rule& last = rules.back();
  if (last.repeated && count + 1 == rules.size())
    fail(op.name, last.name, " is empty, but must hold at least one tensor");
  fail(op.name, "it got ", count, ' ', what, ", but needs ", last.repeated ? "at least " : "", rules.size());
}

template <class Rule>
void check_count(const OperatorDefinition& op, const char* what, const std::vector<Rule>& rules,
                 std::size_t count) {
  if (count != rules.size() && !(rules.back().repeated && count > rules.size()))
    fail_count(op, what, rules, count);
}

std::size_t output_count(const OperatorDefinition& op, std::span<const Tensor> inputs,
                         const Attributes& attributes) {
  check_count(op, "inputs", op.inputs, inputs.size());
  return op.count_outputs != nullptr ? op.count_outputs(inputs, attributes) : op.outputs.size();
}

/// "x", or "xs[2]" for a repeated input.
std::string input_name(const OperatorDefinition& op, std::size_t index) {
  const InputRule& rule = rule_at(op.inputs, index);
  return rule.repeated ? join(rule.name, '[', index + 1 - op.inputs.size(), ']') : rule.name;
}

struct InputSurvey {
  /// The input that picks the kernel.
  std::size_t leader;
  bool any_requires_grad;
};

/// Checks that the inputs are present and on one device.
[[gnu::always_inline]] inline InputSurvey survey(const OperatorDefinition& op,
                                                 std::span<const Tensor> inputs) {
  InputSurvey found{inputs.size(), false};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputRule& rule = rule_at(op.inputs, i);
    const detail::TensorData* const data = TensorAccess::data(inputs[i]).get();
    if (data == nullptr && !rule.optional) fail(op.name, input_name(op, i), " is missing");
    if (data == nullptr || rule.shape_only) continue;
    found.any_requires_grad = found.any_requires_grad || data->is_leaf || data->node;
    if (found.leader == inputs.size()) {
      found.leader = i;
    } else if (const Device device = data->view.device, wanted = view_of(inputs[found.leader]).device;
               device != wanted && !(rule.may_be_on_host && device == kCpu)) {
      fail(op.name, rule.name, " is on ", device, ", but ", rule_at(op.inputs, found.leader).name, " is on ",
           wanted, "; they must be on one device");
    }
  }
  if (found.leader == inputs.size()) fail(op.name, "it needs at least one input with elements");
  return found;
}

/// For a call that has no kernel on its own device. `kMeta` accepts whatever some real back end does, and a
/// plug-in's call may go through the CPU; then this is empty. Otherwise it gives promoted inputs, or throws.
TensorArray promoted_inputs(const detail::OperatorEntry& entry, std::span<const Tensor> inputs,
                            std::size_t leading) {
  const Tensor& leader = inputs[leading];
  const Backend backend = leader.device().backend;
  for (std::size_t other = 0; backend == Backend::meta && other < backend_count(); ++other) {
    if (entry.find(static_cast<Backend>(other), leader.layout(), leader.dtype()) != nullptr) return {};
  }
  if (may_round_trip(entry, leader)) return {};
  TensorArray promoted(inputs.begin(), inputs.end());
  promoted[leading] = entry.definition->promote != nullptr ? entry.definition->promote(leader) : Tensor();
  if (!promoted[leading].defined() || promoted[leading].dtype() == leader.dtype())
    entry.fail_for_missing_kernel(backend, leader.layout(), leader.dtype());
  return promoted;
}

void check_layout_fits(std::string_view op, const OutputSpec& spec) {
  const Tensor& model = spec.layout_of;
  if (TensorAccess::structure(model) && (spec.shape.empty() || spec.shape[0] != model.shape()[0])) {
    fail(op, "a result of shape ", spec.shape, " cannot take the layout of a value with ", model.shape()[0],
         " rows");
  }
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
[[gnu::always_inline]] inline bool needs_temporary(const OperatorDefinition& op,
                                                   std::span<const Tensor> inputs, const Tensor& out,
                                                   std::size_t index) {
  const detail::TensorData& target = *TensorAccess::data(out);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const detail::TensorData* const source = TensorAccess::data(inputs[i]).get();
    if (source == nullptr) continue;
    // Two of the library's own allocations never overlap.
    const bool apart = source->storage != target.storage && source->storage->allocator != nullptr &&
                       target.storage->allocator != nullptr;
    if (apart || !may_overlap(source->view, target.view)) continue;
    const InputRule& rule = rule_at(op.inputs, i);
    if (!rule.shape_only &&
        !(rule.in_place && index == rule.in_place_output && same_elements(source->view, target.view)))
      return true;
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

/// The view that a kernel gets of `values`, with the splits or rows of `model`.
[[gnu::always_inline]] inline View kernel_view(const Tensor& values, const Tensor& model) {
  return TensorAccess::structure(model) ? detail::kernel_view(detail::with_layout_of(values, model))
                                        : view_of(values);
}

/// `make(i)` for each of `items`, off the heap if there are at most `N`.
template <std::size_t N, class Item, std::size_t Extent, class Make>
auto one_for_each(std::span<Item, Extent> items, const Make& make) {
  if constexpr (Extent == 1) {
    return std::array<decltype(make(0)), 1>{make(0)};
  } else {
    return SmallVector<decltype(make(0)), N>(items.size(), make);
  }
}

/// One call whose arguments have passed their checks.
template <std::size_t Inputs, std::size_t Outputs>
struct CheckedCall {
  /// Where the kernel writes output `index`.
  const Tensor& target(std::size_t index) const {
    return fresh[index].defined() ? fresh[index] : outs[index];
  }

  void run_kernel(Kernel kernel) const {
    const auto input_views = one_for_each<6>(inputs, [&](std::size_t i) {
      return inputs[i].defined() ? kernel_view(inputs[i], inputs[i]) : View{.defined = false};
    });
    bool has_work = false;
    const auto output_views = one_for_each<4>(outs, [&](std::size_t i) {
      if (!specs[i].needed) return View{.shape = specs[i].shape, .defined = false};
      has_work = has_work || specs[i].shape.product() > 0;
      return kernel_view(target(i), specs[i].layout_of);
    });
    if (has_work) run_profiled(op.name, kernel, {context, input_views, output_views, attributes});
  }

  void copy_temporaries() const {
    for (std::size_t i = 0; i < outs.size(); ++i) {
      if (fresh[i].defined() && outs[i].defined() && view_of(outs[i]).numel() > 0)
        copy_view(context, view_of(fresh[i]), view_of(outs[i]));
    }
  }

  /// Whatever produced the old contents of an `out` no longer describes it.
  void mark_outs_modified() const {
    for (std::size_t i = 0; i < outs.size(); ++i) {
      if (!outs[i].defined() || !specs[i].needed) continue;
      detail::Watch::report_write(*TensorAccess::data(outs[i]));
      TensorAccess::data(outs[i])->node.reset();
    }
  }

  const OperatorDefinition& op;
  const Context& context;
  std::span<const Tensor, Inputs> inputs;
  const Attributes& attributes;
  std::span<const OutputSpec, Outputs> specs;
  /// What the caller gave for each output, if anything.
  std::span<const Tensor, Outputs> outs;
  /// A new result, or a temporary for an `out` that overlaps an input, or neither.
  std::span<const Tensor, Outputs> fresh;
};

/// `Operator::apply`, once the numbers of inputs and outputs are checked. Where a number is 1 it is made a
/// constant, so that the loops over it, a third of the cost of a tiny call, compile to nothing.
template <std::size_t Inputs, std::size_t Outputs>
[[gnu::noinline]] void apply_counted(const detail::OperatorEntry& entry,
                                     std::span<const Tensor, Inputs> inputs, const Attributes& attributes,
                                     std::span<Tensor, Outputs> outputs) {
  const OperatorDefinition& op = *entry.definition;
  const auto [leading, any_requires_grad] = survey(op, inputs);
  const Tensor& leader = inputs[leading];
  const Device device = view_of(leader).device;
  const auto& structure = TensorAccess::structure(leader);
  const Kernel kernel =
      entry.find(device.backend, structure ? structure->layout : Layout::dense, view_of(leader).dtype);
  if (kernel == nullptr) {
    const TensorArray promoted = promoted_inputs(entry, inputs, leading);
    if (!promoted.empty()) return Operator(entry).apply(promoted, attributes, outputs);
  }

  auto spec_storage = one_for_each<2>(outputs, [](std::size_t) { return OutputSpec{}; });
  const std::span specs(spec_storage);
  op.infer({op.name, inputs, attributes, specs});

  const Context context = current_context(device);
  auto fresh_storage = one_for_each<2>(outputs, [&](std::size_t i) {
    const OutputSpec& spec = specs[i];
    if (!spec.needed) return Tensor();
    check_layout_fits(op.name, spec);
    if (outputs[i].defined()) {
      check_out(op.name, outputs[i], spec, device);
      if (kernel == nullptr || !needs_temporary(op, inputs, outputs[i], i)) return Tensor();
    }
    return detail::allocate(op.name, context, spec.shape, spec.dtype);
  });
  const std::span fresh(fresh_storage);
  if (outputs.size() > 1) check_outs_apart(op.name, outputs, device);

  const auto node = any_requires_grad ? detail::begin_node(op, inputs, attributes) : nullptr;
  const CheckedCall<Inputs, Outputs> call{op, context, inputs, attributes, specs, outputs, fresh};
  const auto run_on_cpu = [&] {
    TensorArray results(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i)
      results[i] = outputs[i].defined() && specs[i].needed ? outputs[i] : fresh[i];
    round_trip(Operator(entry), context, inputs, attributes, results);
  };
  try {
    naming_failures(op.name, [&] {
      if (kernel == nullptr) return device == kMeta ? void() : run_on_cpu();
      try {
        call.run_kernel(kernel);
        call.copy_temporaries();
      } catch (const UnservedCall&) {
        if (!may_round_trip(entry, leader)) throw;
        run_on_cpu();
      }
    });
  } catch (const UnservedCall& refusal) {
    fail<TypeError>(op.name, refusal.what());
  } catch (...) {
    call.mark_outs_modified();  // the kernel may have stopped part-way
    throw;
  }
  call.mark_outs_modified();

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined() || !specs[i].needed) outputs[i] = std::move(fresh[i]);
    if (TensorAccess::structure(specs[i].layout_of) && specs[i].needed)
      outputs[i] = detail::with_layout_of(outputs[i], specs[i].layout_of);
  }
  if (node) detail::finish_node(node, outputs);
}

}  // namespace

void check_out(std::string_view op, const Tensor& out, const OutputSpec& spec, Device device) {
  const detail::TensorData& data = *TensorAccess::data(out);
  const View& view = data.view;
  if (view.shape != spec.shape)
    fail(op, "out has shape ", view.shape, ", but the result has shape ", spec.shape);
  if (view.dtype != spec.dtype)
    fail<TypeError>(op, "out has dtype ", view.dtype, ", but the result is ", spec.dtype);
  if (view.device != device) fail(op, "out is on ", view.device, ", but the result is on ", device);
  if (!data.storage->writable) fail(op, "out is read-only");
  if (!view.is_contiguous() && may_overlap_itself(view)) {
    fail(op, "out has strides ", view.strides, " on shape ", view.shape,
         ", but its elements must not overlap");
  }
  // A dense `out` can take a ragged result's values, but a row-sparse one's would pass for the rows it stands
  // for.
  const bool sparse = spec.layout_of.defined() && spec.layout_of.layout() == Layout::selected_rows;
  if ((sparse || TensorAccess::structure(out)) && !detail::same_layout(out, spec.layout_of)) {
    fail(op, "out is ", out.layout(), ", but does not have the splits or rows of the result");
  }
  if (data.is_leaf && detail::is_recording()) {
    fail(op, "out requires a gradient, so it cannot be overwritten while the tape records; detach it first");
  }
}

const OperatorDefinition& Operator::definition() const { return *entry_->definition; }

void Operator::apply(std::span<const Tensor> inputs, const Attributes& attributes,
                     std::span<Tensor> outputs) const {
  const OperatorDefinition& op = definition();
  if (const std::size_t count = output_count(op, inputs, attributes); count != outputs.size()) {
    if (op.count_outputs != nullptr)
      fail(op.name, "out holds ", outputs.size(), " tensors, but there are ", count, ' ',
           op.outputs.back().name);
    check_count(op, "outputs", op.outputs, outputs.size());
  }
  if (outputs.size() != 1) return apply_counted(*entry_, inputs, attributes, outputs);
  if (inputs.size() != 1) return apply_counted(*entry_, inputs, attributes, outputs.first<1>());
  apply_counted(*entry_, inputs.first<1>(), attributes, outputs.first<1>());
}

TensorArray Operator::results(std::span<const Tensor> inputs, const Attributes& attributes,
                              TensorArray out) const try {
  if (out.empty()) out.resize(output_count(definition(), inputs, attributes));
  apply(inputs, attributes, out);
  return out;
} catch (...) {
  rethrow_naming_memory(definition().name);
}

std::vector<OutputSpec> Operator::infer(std::span<const Tensor> inputs, const Attributes& attributes) const {
  const OperatorDefinition& op = definition();
  std::vector<OutputSpec> specs(output_count(op, inputs, attributes));
  const std::size_t leading = survey(op, inputs).leader;
  const Tensor& leader = inputs[leading];
  if (entry_->find(leader.device().backend, leader.layout(), leader.dtype()) == nullptr) {
    const TensorArray promoted = promoted_inputs(*entry_, inputs, leading);
    if (!promoted.empty()) return infer(promoted, attributes);
  }
  op.infer({op.name, inputs, attributes, specs});
  return specs;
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
  const bool named = !definition.attributes.empty();
  Attributes defaults;
  for (const AttributeRule& rule : definition.attribute_rules) {
    if (rule.field == nullptr) fail("register_operator", "'", name, "' needs a field for ", rule.name);
    const AttributeSlot slot = rule.field(defaults);
    if (const auto* choice = std::get_if<std::uint8_t*>(&slot); choice && **choice >= rule.choices.size())
      fail("register_operator", "'", name, "' needs choices for ", rule.name, " that include its default");
    if (!named) definition.attributes.push_back(rule.name);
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
