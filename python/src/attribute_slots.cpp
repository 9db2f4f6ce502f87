#include "attribute_slots.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/choices.h"
#include "call.h"

namespace sternway::python {
namespace {

using Pair = std::array<std::int64_t, 2>;
using Flags = std::optional<std::vector<bool>>;

/// An integer, or an array that holds one.
int to_int_or_element(const Argument& argument, nb::handle value) {
  if (PyLong_Check(value.ptr()) || !nb::hasattr(value, "__dlpack__")) return to_int(argument, value);
  Call call(argument.op);
  const Tensor tensor = call.input(argument, value);
  if (tensor.dtype() != DType::int32 && tensor.dtype() != DType::int64)
    fail<TypeError>(argument.op, argument, " has dtype ", tensor.dtype(), ", but must be int32 or int64");
  if (tensor.numel() != 1)
    fail(argument.op, argument, " has shape ", tensor.shape(), ", but must hold one element");
  call.wait_for_arguments();
  return to_int(argument, nb::int_(call.run([&] { return tensor.to_vector<std::int64_t>()[0]; })));
}

struct Read {
  void operator()(bool* slot) const { *slot = to_flag(argument, value); }
  void operator()(int* slot) const {
    *slot = (rule.may_be_array ? to_int_or_element : to_int)(argument, value);
  }
  void operator()(std::int64_t* slot) const { *slot = to_integer(argument, value); }
  void operator()(float* slot) const { *slot = static_cast<float>(to_number(argument, value)); }
  void operator()(double* slot) const { *slot = to_number(argument, value); }
  void operator()(DType* slot) const { *slot = to_dtype(argument, value); }
  void operator()(Dims* slot) const { *slot = value.is_none() ? Dims() : to_dims(argument, value); }
  void operator()(std::vector<std::int64_t>* slot) const { *slot = to_integers(argument, value); }

  void operator()(std::optional<double>* slot) const {
    *slot = value.is_none() ? std::nullopt : std::optional(to_number(argument, value));
  }

  void operator()(std::uint8_t* slot) const {
    if (!PyUnicode_Check(value.ptr())) fail_type(argument, value, listed(rule.choices).c_str());
    *slot = choice_index(argument.op, argument.name, rule.choices, text_of(value));
  }

  void operator()(Pair* slot) const {
    const nb::tuple items = items_of(argument, value, "a pair (before, after)");
    if (items.size() != 2)
      fail(argument.op, argument, " is ", text_of(value), ", but must be a pair (before, after)");
    *slot = {to_integer(argument[0], items[0]), to_integer(argument[1], items[1])};
  }

  void operator()(IntegerOrList* slot) const {
    *slot = has_items(value) ? IntegerOrList(to_integers(argument, value)) : to_integer(argument, value);
  }

  void operator()(Flags* slot) const {
    if (value.is_none()) return slot->reset();
    std::vector<bool>& flags = slot->emplace();
    for (const nb::handle flag : items_of(argument, value, "a sequence of flags"))
      flags.push_back(to_flag(argument[flags.size()], flag));
  }

  const Argument& argument;
  const AttributeRule& rule;
  nb::handle value;
};

struct Show {
  nb::object operator()(const auto* slot) const { return nb::cast(*slot); }
  nb::object operator()(const DType* slot) const { return nb::cast(name_of(*slot)); }
  nb::object operator()(const std::uint8_t* slot) const { return nb::cast(rule.choices[*slot]); }
  nb::object operator()(const Pair* slot) const { return nb::make_tuple((*slot)[0], (*slot)[1]); }
  nb::object operator()(const Dims* slot) const {
    return slot->empty() ? nb::none() : nb::cast(std::vector(slot->begin(), slot->end()));
  }

  const AttributeRule& rule;
};

}  // namespace

void read_attribute(const Argument& argument, const AttributeRule& rule, nb::handle value,
                    AttributeSlot slot) {
  std::visit(Read{argument, rule, value}, slot);
}

nb::object attribute_object(const AttributeRule& rule, AttributeSlot slot) {
  return std::visit(Show{rule}, slot);
}

const char* attribute_annotation(const AttributeRule& rule, AttributeSlot slot) {
  // In the order of `AttributeSlot`.
  static constexpr std::array kAnnotations{
      "bool",        "int",   "int",           "float",         "float",  "Any",
      "str",         "_Axes", "Sequence[int]", "Sequence[int]", "_Array", "Sequence[bool] | None",
      "float | None"};
  static_assert(kAnnotations.size() == std::variant_size_v<AttributeSlot>);
  return rule.may_be_array ? "_Array" : kAnnotations[slot.index()];
}

}  // namespace sternway::python
