// Attributes from names and values.
#include <algorithm>
#include <utility>

#include "base/check.h"
#include "base/choices.h"
#include "sternway/operator.h"

namespace sternway {
namespace {

using Integers = std::vector<std::int64_t>;

/// Stores one value in a slot of any type.
struct Store {
  void operator()(bool* slot) const { *slot = is<bool>() ? std::get<bool>(value) : integer(0, 1) == 1; }
  void operator()(int* slot) const { *slot = static_cast<int>(integer(INT32_MIN, INT32_MAX)); }
  void operator()(std::int64_t* slot) const { *slot = get<std::int64_t>("an integer"); }
  void operator()(float* slot) const { *slot = static_cast<float>(number()); }
  void operator()(double* slot) const { *slot = number(); }
  void operator()(std::optional<double>* slot) const { *slot = number(); }
  void operator()(DType* slot) const { *slot = parse_dtype(get<std::string>("the name of a dtype")); }
  void operator()(Dims* slot) const { *slot = is<std::int64_t>() ? Dims{integer()} : Dims(list()); }
  void operator()(Integers* slot) const { *slot = list(); }
  void operator()(IntegerOrList* slot) const { *slot = is<Integers>() ? IntegerOrList(list()) : integer(); }
  void operator()(std::optional<std::vector<bool>>* slot) const {
    slot->emplace(list().begin(), list().end());
  }

  void operator()(std::array<std::int64_t, 2>* slot) const {
    if (list().size() != 2) fail(op, rule.name, " has ", list().size(), " entries, but must be a pair");
    *slot = {list()[0], list()[1]};
  }

  void operator()(std::uint8_t* slot) const {
    *slot = choice_index(op, rule.name, rule.choices, get<std::string>("the name of a choice"));
  }

  template <class T>
  bool is() const {
    return std::holds_alternative<T>(value);
  }

  template <class T>
  const T& get(const char* wanted) const {
    if (!is<T>()) fail<TypeError>(op, rule.name, " must be ", wanted);
    return std::get<T>(value);
  }

  std::int64_t integer(std::int64_t least = INT64_MIN, std::int64_t most = INT64_MAX) const {
    const auto given = get<std::int64_t>("an integer");
    if (given < least || given > most)
      fail(op, rule.name, " is ", given, ", but must be from ", least, " to ", most);
    return given;
  }

  double number() const {
    return is<std::int64_t>() ? static_cast<double>(integer()) : get<double>("a number");
  }
  const Integers& list() const { return get<Integers>("a list of integers"); }

  std::string_view op;
  const AttributeRule& rule;
  const AttributeValue& value;
};

}  // namespace

Attributes Attributes::owned() const {
  Attributes result = *this;
  if (value_ != nullptr && !owner_) {
    result.owner_ = copy_(value_);
    result.value_ = result.owner_.get();
  }
  return result;
}

void Attributes::throw_wrong_type(const std::type_info& wanted) const {
  fail<TypeError>("attributes", "the operator reads a ", wanted.name(), ", but the call passed ",
                  type_ == nullptr ? "none; only its attribute_rules can be passed by name" : type_->name());
}

Attributes Operator::attributes(const std::vector<NamedAttribute>& values) const {
  const OperatorDefinition& op = definition();
  for (const NamedAttribute& given : values) {
    if (std::ranges::count(op.attribute_rules, given.name, &AttributeRule::name) == 0)
      fail<TypeError>(op.name, "it has no attribute named '", given.name, "'");
    if (std::ranges::count(values, given.name, &NamedAttribute::name) > 1)
      fail<TypeError>(op.name, given.name, " is given twice");
  }
  Attributes result;
  for (const AttributeRule& rule : op.attribute_rules) {
    const AttributeSlot slot = rule.field(result);
    if (const auto given = std::ranges::find(values, rule.name, &NamedAttribute::name);
        given != values.end()) {
      std::visit(Store{op.name, rule, given->value}, slot);
    } else if (rule.required) {
      fail<TypeError>(op.name, rule.name, " is missing");
    }
  }
  return result;
}

}  // namespace sternway
