#pragma once

// The Python function of an operator, derived from its definition.
#include "arguments.h"
#include "sternway/operator.h"

namespace sternway::python {

struct Parameter {
  enum class Role : std::uint8_t { input, attribute, out };

  Role role;
  /// Its place among the definition's inputs or attribute rules.
  std::size_t index = 0;
  const char* name;
  /// Interned, as the keywords of nearly all calls are.
  nb::object keyword{};
  /// Null if it is required.
  nb::object default_value;
  /// The type of an attribute in the stub.
  const char* annotation = "";
};

/// The parameters are the inputs, then the attributes, then keyword-only inputs, and last `out`. Arguments
/// are converted in that order, so that the first bad one is the one reported.
class OperatorFunction {
 public:
  /// It lives until the process ends, like the operator.
  static const OperatorFunction& of(const Operator& op);

  nb::handle callable() const { return callable_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }

 private:
  explicit OperatorFunction(const Operator& op);

  static PyObject* enter(PyObject* self, PyObject* const* arguments, Py_ssize_t count, PyObject* keywords);

  void add_inputs(bool keyword_only);
  void add(Parameter parameter, bool keyword_only);
  std::string signature() const;
  std::size_t place_of(PyObject* keyword) const;
  void match(std::span<PyObject* const> positional, PyObject* keywords, std::span<PyObject*> values) const;
  nb::object call(std::span<PyObject* const> values) const;

  Operator op_;
  const OperatorDefinition& definition_;
  std::vector<Parameter> parameters_;
  /// How many parameters can be given by position.
  std::size_t positional_ = 0;
  /// The input whose dtype and device an upstream gradient takes.
  std::size_t gradient_model_ = 0;
  Attributes defaults_;
  std::string doc_;
  PyMethodDef method_{};
  nb::object callable_;
};

}  // namespace sternway::python
