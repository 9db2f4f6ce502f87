// A function for each operator, the description of the registry, and operators from other libraries.
#include <dlfcn.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "bindings.h"
#include "call.h"
#include "operator_function.h"
#include "sternway/ops.h"
#include "sternway/plugin_host.h"

namespace sternway::python {
namespace {

/// A list of arrays or None is a sequence of tensors, and a list of numbers or of lists is one tensor.
bool is_sequence_of_tensors(nb::handle x) {
  if (!is_list(x)) return false;
  if (is_tensor_array(x)) return true;
  if (nb::len(x) == 0) return false;
  const nb::object first = x[0];
  return first.is_none() || tensor_in(first) != nullptr || nb::hasattr(first, "__dlpack__");
}

/// Where `source` is copied to: a value of its kind takes on its splits or rows, so only its elements matter.
Tensor assign_target(const Tensor& source, Tensor out) {
  if (!source.defined() || !out.defined() || out.layout() == Layout::dense ||
      source.layout() != out.layout() || source.shape() != out.shape()) {
    return out;
  }
  if (out.layout() == Layout::ragged) return Ragged(Ragged(out).values(), Ragged(source).row_splits());
  const SelectedRows model(source);
  return SelectedRows(model.rows(), SelectedRows(out).values(), model.height());
}

/// Written out, since it takes a tensor, a sequence of them or None, and may give `out` another layout.
nb::object call_assign(nb::handle x, nb::handle out) {
  if (x.is_none()) return nb::none();
  Call call("assign");
  if (is_sequence_of_tensors(x)) {
    const TensorArray sources = call.inputs("x", x);
    TensorArray targets = call.outs(out, sources.size());
    for (std::size_t i = 0; i < targets.size(); ++i) targets[i] = assign_target(sources[i], targets[i]);
    return call.results(call.run([&] { return assign(sources, targets); }), out);
  }
  const Tensor source = call.input("x", x);
  const Tensor target = assign_target(source, call.out(out));
  return call.produce(out, [&] { return assign(source, target); });
}

Operator to_operator(nb::handle name) {
  if (!PyUnicode_Check(name.ptr())) fail_type({"call", "name"}, name, "the name of an operator");
  return find_operator(text_of(name));
}

template <class Rule>
std::vector<std::string> names_of(const std::vector<Rule>& rules) {
  std::vector<std::string> names;
  names.reserve(rules.size());
  for (const Rule& rule : rules) names.push_back(rule.name);
  return names;
}

nb::list operator_rows() {
  nb::list rows;
  for (const Operator& op : operators()) {
    const OperatorDefinition& definition = op.definition();
    rows.append(nb::make_tuple(definition.name, definition.summary, names_of(definition.inputs),
                               names_of(definition.outputs), definition.attributes,
                               definition.gradient != nullptr));
  }
  return rows;
}

/// What the stub needs beyond a signature: the type of each parameter, with "tensor" or "tensors" for an
/// input, and the layout of each result.
nb::tuple stub_types(nb::handle name) {
  const Operator op = to_operator(name);
  nb::dict parameters;
  for (const Parameter& parameter : OperatorFunction::of(op).parameters()) {
    const bool is_input = parameter.role == Parameter::Role::input;
    parameters[parameter.name] = !is_input                                          ? parameter.annotation
                                 : op.definition().inputs[parameter.index].repeated ? "tensors"
                                                                                    : "tensor";
  }
  constexpr std::array kLayoutNames{"unknown", "dense", "of_input"};
  nb::list results;
  for (const OutputRule& rule : op.definition().outputs)
    results.append(rule.repeated ? "repeated" : kLayoutNames[static_cast<std::size_t>(rule.layout)]);
  return nb::make_tuple(parameters, results);
}

std::vector<std::string> load_operators(nb::handle path) {
  constexpr const char* kOp = "load_operators";
  static auto& loaded = *new std::map<void*, std::vector<std::string>>;
  std::string file = to_path({kOp, "path"}, path);
  if (file.find('\0') != std::string::npos) fail(kOp, "path holds a null character");
  // A bare name would be searched for, and not in the working folder.
  if (file.find('/') == std::string::npos) file.insert(0, "./");
  const std::size_t before = operators().size();
  // Never closed, since the registry keeps its functions.
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail<PluginError>(kOp, dlerror());
  if (const auto earlier = loaded.find(library); earlier != loaded.end()) return earlier->second;
  const auto entry = reinterpret_cast<void (*)()>(dlsym(library, "sternway_register_operators"));
  if (entry == nullptr)
    fail<InvalidPluginError>(kOp, "'", file, "' has no function sternway_register_operators");
  entry();
  const std::vector<Operator> all = operators();
  if (all.size() == before) {
    fail<InvalidPluginError>(kOp, "'", file,
                             "' registered no operator with this package; it must be built with ",
                             "compiler_flags(), and not link another copy of sternway");
  }
  std::vector<std::string>& names = loaded[library];
  for (const Operator& op : std::span(all).subspan(before)) names.push_back(op.definition().name);
  return names;
}

}  // namespace

void bind_operators(nb::module_& module) {
  module.def("assign", call_assign, parameter("x"), optional("out"),
             "A deep copy of a Tensor, Ragged, SelectedRows or TensorArray. None gives None.");
  for (const Operator& op : operators()) {
    const char* const name = op.definition().name.c_str();
    if (!op.definition().internal && !nb::hasattr(module, name))
      module.attr(name) = OperatorFunction::of(op).callable();
  }
  module.def(
      "_function", [](nb::handle name) { return OperatorFunction::of(to_operator(name)).callable(); },
      parameter("name"));
  module.def("_operators", operator_rows);
  module.def("_stub_types", stub_types, parameter("name"));
  module.def(
      "load_operators", load_operators, parameter("path"),
      "Loads a library that was built with `compiler_flags()`, and returns the names of its operators.");
}

}  // namespace sternway::python
