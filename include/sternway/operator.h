#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sternway/kernel.h"
#include "sternway/values.h"

namespace sternway {

/// A result before it exists.
struct OutputSpec {
  Dims shape{};
  DType dtype = DType::float32;
  /// If defined, the result takes this tensor's splits, or its rows and height.
  Tensor layout_of{};
  /// False leaves the result undefined; the kernel still sees its shape.
  bool needed = true;
};

/// A result with the shape, dtype and layout of `tensor`.
inline OutputSpec like(const Tensor& tensor) {
  return {tensor.shape(), tensor.dtype(), tensor.layout() == Layout::dense ? Tensor() : tensor};
}

/// What a shape rule gets: it checks the inputs, throws if they are wrong, and fills in every output.
struct Inference {
  std::string_view op;
  std::span<const Tensor> inputs;
  const Attributes& attributes;
  std::span<OutputSpec> outputs;
};

/// What a gradient rule gets: it fills `input_grads[i]` wherever `needed[i]`, with the input's shape and
/// dtype. An undefined gradient is zero, and a dense input's gradient may be a `SelectedRows`.
/// A rule that only calls operators with gradients has a second derivative.
struct Backward {
  /// Values that the definition does not save are `kMeta` tensors.
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
  /// Undefined for an output that the loss does not depend on; at least one is defined.
  std::span<const Tensor> output_grads;
  const Attributes& attributes;
  const std::vector<bool>& needed;
  std::span<Tensor> input_grads;
};

/// What an input holds, which decides what Python's numbers and lists become.
enum class InputKind : std::uint8_t {
  /// They get the dtype that NumPy gives them.
  array,
  /// Labels or lengths: int64, and ragged if the lists differ in length.
  integers,
  /// An upstream gradient. It gets the dtype and device of the first input that is not one, and in Python it
  /// comes after that input.
  gradient,
  /// The same, but float32 unless that input is float64.
  loss_gradient,
};

/// What Python's type stub promises about a result.
enum class ResultLayout : std::uint8_t { unknown, dense, of_input };

struct InputRule {
  std::string name;
  /// The gradient rule reads its elements.
  bool saved = false;
  /// The kernels work when output `in_place_output` is this very view. Otherwise such a call goes through a
  /// temporary.
  bool in_place = false;
  /// May be undefined.
  bool optional = false;
  /// May stay on the CPU when the kernel runs elsewhere.
  bool may_be_on_host = false;
  /// No kernel reads its elements, so it may be on any device, and it has no gradient.
  bool shape_only = false;
  /// Stands for any number of inputs; only for the last rule.
  bool repeated = false;
  InputKind kind = InputKind::array;
  /// In Python it is a keyword that follows the attributes.
  bool keyword_only = false;
  std::uint8_t in_place_output = 0;
};

struct OutputRule {
  std::string name;
  /// The gradient rule reads its elements.
  bool saved = false;
  /// Stands for any number of outputs; only for the last rule.
  bool repeated = false;
  ResultLayout layout = ResultLayout::unknown;
};

/// Everything about an operator that is the same on all back ends.
struct OperatorDefinition {
  std::string name;
  std::string summary{};
  std::vector<InputRule> inputs{};
  std::vector<OutputRule> outputs{};
  /// The names of the attributes, for `operators()` to show. They default to those of `attribute_rules`.
  std::vector<std::string> attributes{};
  void (*infer)(const Inference&) = nullptr;
  /// Without one, a `backward` that reaches the operator throws.
  void (*gradient)(const Backward&) = nullptr;
  /// The gradient rule takes a row-sparse gradient of a dense output as it is, instead of made dense.
  bool takes_sparse_gradients = false;
  /// Without these, only C++ that knows the type of the attributes can pass them.
  std::vector<AttributeRule> attribute_rules{};
  /// The number of outputs, where the last one is repeated. It runs before any check of the inputs but their
  /// number. Without it, a call has as many as its caller makes room for.
  std::size_t (*count_outputs)(std::span<const Tensor> inputs, const Attributes&) = nullptr;
  /// For an input that picks no kernel: the same values in a dtype that does, or else an undefined tensor.
  Tensor (*promote)(const Tensor& input) = nullptr;
  /// Roughly how many elements a call touches beyond one pass over its inputs, which are not checked yet.
  /// Python keeps its lock during a short call.
  double (*extra_work)(std::span<const Tensor> inputs, const Attributes&) = nullptr;
  /// What follows the summary in Python's docstring.
  std::string details{};
  /// It serves the library itself, so the Python package has no function of its name.
  bool internal = false;
};

namespace detail {
struct OperatorEntry;
}

/// A handle to a registered operator, valid until the process ends.
class Operator {
 public:
  explicit Operator(const detail::OperatorEntry& entry) : entry_(&entry) {}

  const OperatorDefinition& definition() const;

  /// Checks the inputs, allocates the outputs that are undefined, runs the kernel and records the call on the
  /// tape. Defined outputs are written in place.
  void apply(std::span<const Tensor> inputs, const Attributes& attributes, std::span<Tensor> outputs) const;

  /// `apply` for an operator with one output.
  Tensor operator()(std::initializer_list<Tensor> inputs, const Attributes& attributes = {},
                    const Tensor& out = {}) const;

  /// `apply` for any number of outputs. `out` is empty, or holds a tensor or an undefined one for each.
  TensorArray results(std::span<const Tensor> inputs, const Attributes& attributes,
                      TensorArray out = {}) const;

  /// The defaults with `values` in their place: `op.attributes({{"axis", 0}, {"safe", true}})`. Throws
  /// TypeError for a name that is unknown, repeated or missing, or for a value of the wrong type.
  Attributes attributes(const std::vector<NamedAttribute>& values = {}) const;

  /// Checks a call and describes its results, without running it. The inputs may be on `kMeta`.
  std::vector<OutputSpec> infer(std::span<const Tensor> inputs, const Attributes& attributes) const;

 private:
  const detail::OperatorEntry* entry_;
};

/// Throws ValueError if the name is taken or the definition is incomplete.
Operator register_operator(OperatorDefinition definition);

/// Throws ValueError for an unknown name.
Operator find_operator(std::string_view name);

/// Every registered operator, in the order of registration.
std::vector<Operator> operators();

}  // namespace sternway
