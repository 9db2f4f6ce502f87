#include "operator_function.h"

#include <map>

#include "attribute_slots.h"
#include "base/dispatch.h"
#include "base/small_vector.h"
#include "call.h"

namespace sternway::python {
namespace {

using Role = Parameter::Role;

bool is_gradient(const InputRule& rule) {
  return rule.kind == InputKind::gradient || rule.kind == InputKind::loss_gradient;
}

/// Python's own TypeError, as for any function that is called wrongly.
template <class... Parts>
[[noreturn]] void fail_call(const std::string& op, const Parts&... parts) {
  throw nb::type_error(join(op, "() ", parts...).c_str());
}

/// nanobind translates only the exceptions of its own functions, so ours are thrown again by one of those.
class ExceptionRelay {
 public:
  static ExceptionRelay& instance() {
    static auto* const relay = new ExceptionRelay;
    return *relay;
  }

  /// Sets Python's error for the exception that is being handled.
  PyObject* raise() {
    thrown_ = std::current_exception();
    return PyObject_CallNoArgs(rethrow_.ptr());
  }

 private:
  std::exception_ptr thrown_;
  nb::object rethrow_ = nb::cpp_function([this] { std::rethrow_exception(std::exchange(thrown_, nullptr)); });
};

/// `model` gives an upstream gradient its dtype and device; it may be null or undefined.
Tensor to_input(Call& call, const InputRule& rule, nb::handle value, const Tensor* model) {
  const char* const name = rule.name.c_str();
  if (rule.optional && value.is_none()) return {};
  if (rule.kind == InputKind::integers) {
    if (value.is_none()) fail_type(call[name], value, "an array or a list of integers");
    return call.integers(name, value);
  }
  if (!is_gradient(rule) || model == nullptr || !model->defined()) return call.input(name, value);
  const View& view = model->view();
  return call.gradient(name, value, rule.kind == InputKind::gradient ? view.dtype : compute_dtype(view.dtype),
                       view.device);
}

/// The inputs of one call: a tensor per rule, and as many as are given for a repeated last rule.
class Inputs {
 public:
  explicit Inputs(std::size_t rules) : single_(rules, [](std::size_t) { return Tensor(); }), all_(single_) {}

  void read(Call& call, const InputRule& rule, std::size_t index, nb::handle value, std::size_t model) {
    if (!rule.repeated) {
      all_[index] = to_input(call, rule, value, model < all_.size() ? &all_[model] : nullptr);
      return;
    }
    repeated_ = call.inputs(rule.name.c_str(), value);
    if (index > 0) repeated_.insert(repeated_.begin(), all_.begin(), all_.end() - 1);
    all_ = repeated_;
  }

  std::span<const Tensor> all() const { return all_; }

 private:
  SmallVector<Tensor, 6> single_;
  TensorArray repeated_;
  std::span<Tensor> all_;
};

}  // namespace

const OperatorFunction& OperatorFunction::of(const Operator& op) {
  static auto& made = *new std::map<const OperatorDefinition*, const OperatorFunction*>;
  const OperatorFunction*& function = made[&op.definition()];
  if (function == nullptr) function = new OperatorFunction(op);
  return *function;
}

OperatorFunction::OperatorFunction(const Operator& op) : op_(op), definition_(op.definition()) {
  ExceptionRelay::instance();  // not first when memory has run out
  gradient_model_ = std::ranges::find_if_not(definition_.inputs, is_gradient) - definition_.inputs.begin();
  add_inputs(false);
  for (std::size_t i = 0; i < definition_.attribute_rules.size(); ++i) {
    const AttributeRule& rule = definition_.attribute_rules[i];
    const AttributeSlot slot = rule.field(defaults_);
    add({.role = Role::attribute,
         .index = i,
         .name = rule.name.c_str(),
         .default_value = rule.required ? nb::object() : attribute_object(rule, slot),
         .annotation = attribute_annotation(rule, slot)},
        rule.keyword_only);
  }
  add_inputs(true);
  add({.role = Role::out, .name = "out", .default_value = nb::none()}, true);

  // Python keeps what precedes "--" for `inspect.signature`.
  doc_ = join(signature(), "\n--\n\n", signature(), "\n\n", definition_.summary,
              definition_.details.empty() ? "" : "\n\n", definition_.details);
  method_ = {definition_.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(enter)),
             METH_FASTCALL | METH_KEYWORDS, doc_.c_str()};
  // A function whose `self` is a module prints and pickles as a plain function. Its state points back here.
  static PyModuleDef holder{PyModuleDef_HEAD_INIT, "sternway", nullptr, sizeof(void*), {}, {}, {}, {}, {}};
  const nb::object self = checked(PyModule_Create(&holder));
  *static_cast<const OperatorFunction**>(PyModule_GetState(self.ptr())) = this;
  callable_ = checked(PyCFunction_NewEx(&method_, self.ptr(), nb::str("sternway._core").ptr()));
}

void OperatorFunction::add_inputs(bool keyword_only) {
  const auto add_input = [&](std::size_t index) {
    const InputRule& rule = definition_.inputs[index];
    if (rule.keyword_only != keyword_only) return;
    add({.role = Role::input,
         .index = index,
         .name = rule.name.c_str(),
         .default_value = rule.optional && !rule.repeated ? nb::object(nb::none()) : nb::object()},
        keyword_only);
  };
  if (gradient_model_ < definition_.inputs.size()) add_input(gradient_model_);
  for (std::size_t i = 0; i < definition_.inputs.size(); ++i) {
    if (i != gradient_model_) add_input(i);
  }
}

void OperatorFunction::add(Parameter parameter, bool keyword_only) {
  parameter.keyword = checked(PyUnicode_InternFromString(parameter.name));
  if (place_of(parameter.keyword.ptr()) < parameters_.size())
    fail(definition_.name, "Python cannot call it, since two of its parameters would be named ",
         parameter.name);
  // Python allows no required positional parameter after one with a default.
  const bool follows_default = !parameters_.empty() && parameters_.back().default_value.is_valid();
  if (!keyword_only && positional_ == parameters_.size() &&
      (parameter.default_value.is_valid() || !follows_default))
    ++positional_;
  parameters_.push_back(std::move(parameter));
}

std::string OperatorFunction::signature() const {
  std::string text = definition_.name + '(';
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const nb::object& value = parameters_[i].default_value;
    text += join(i > 0 ? ", " : "", i == positional_ ? "*, " : "", parameters_[i].name);
    if (value.is_valid()) text += '=' + text_of(nb::repr(value));
  }
  return text + ')';
}

/// The number of parameters if none has that name.
std::size_t OperatorFunction::place_of(PyObject* keyword) const {
  for (std::size_t i = parameters_.size(); i-- > 0;) {
    if (parameters_[i].keyword.ptr() == keyword) return i;
  }
  std::size_t place = 0;
  while (place < parameters_.size() && PyUnicode_Compare(parameters_[place].keyword.ptr(), keyword) != 0)
    ++place;
  return place;
}

/// Adds the arguments that `keywords` names, which lie after the `positional` ones, to `values`.
void OperatorFunction::match(std::span<PyObject* const> positional, PyObject* keywords,
                             std::span<PyObject*> values) const {
  const std::string& op = definition_.name;
  if (positional.size() > positional_)
    fail_call(op, "takes at most ", positional_, " positional arguments, but got ", positional.size());
  PyObject* const* const named = positional.data() + positional.size();
  for (Py_ssize_t i = 0; keywords != nullptr && i < Py_SIZE(keywords); ++i) {
    PyObject* const keyword = PyTuple_GetItem(keywords, i);
    const std::size_t place = place_of(keyword);
    if (place == values.size()) fail_call(op, "got an unexpected keyword argument '", text_of(keyword), "'");
    if (values[place] != nullptr) fail_call(op, "got multiple values for argument '", text_of(keyword), "'");
    values[place] = named[i];
  }
  for (std::size_t i = positional.size(); i < values.size(); ++i) {
    if (values[i] == nullptr && !parameters_[i].default_value.is_valid())
      fail_call(op, "is missing the required argument '", parameters_[i].name, "'");
  }
}

/// `values` has an argument for each parameter, or null for its default.
nb::object OperatorFunction::call(std::span<PyObject* const> values) const {
  Call call(definition_.name.c_str());
  Inputs inputs(definition_.inputs.size());
  Attributes given;
  const Attributes* attributes = &defaults_;
  for (std::size_t i = 0; i + 1 < values.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (values[i] == nullptr || values[i] == parameter.default_value.ptr()) continue;
    if (parameter.role == Role::input) {
      inputs.read(call, definition_.inputs[parameter.index], parameter.index, values[i], gradient_model_);
    } else {
      const AttributeRule& rule = definition_.attribute_rules[parameter.index];
      read_attribute(call[parameter.name], rule, values[i], rule.field(given));
      attributes = &given;
    }
  }
  if (definition_.extra_work != nullptr) call.expect(definition_.extra_work(inputs.all(), *attributes));

  const nb::handle out = values.back() != nullptr ? values.back() : Py_None;
  const bool repeated = definition_.outputs.back().repeated;
  if (definition_.outputs.size() == 1 && !repeated) {
    Tensor result = call.out(out);
    call.run([&] { op_.apply(inputs.all(), *attributes, {&result, 1}); });
    return call.result(std::move(result), out);
  }
  TensorArray results = call.outs(out, repeated ? std::nullopt : std::optional(definition_.outputs.size()));
  call.run([&] { results = op_.results(inputs.all(), *attributes, std::move(results)); });
  if (repeated) return call.results(std::move(results), out);
  nb::object tuple = checked(PyTuple_New(std::ssize(results)));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const nb::object place = out.is_none() ? nb::borrow(out) : nb::object(out[i]);
    PyTuple_SetItem(tuple.ptr(), static_cast<Py_ssize_t>(i),
                    call.result(std::move(results[i]), place).release().ptr());
  }
  return tuple;
}

PyObject* OperatorFunction::enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count,
                                  PyObject* keywords) try {
  const OperatorFunction& function = **static_cast<const OperatorFunction**>(PyModule_GetState(self));
  const std::span positional(arguments, static_cast<std::size_t>(count));
  SmallVector<PyObject*, 16> values(function.parameters_.size(), [&](std::size_t i) {
    return i < positional.size() ? positional[i] : nullptr;
  });
  function.match(positional, keywords, values);
  return function.call(values).release().ptr();
} catch (...) {
  return ExceptionRelay::instance().raise();
}

}  // namespace sternway::python
