#pragma once

// An operator's settings, and how a definition gives them names, types and defaults.
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <variant>
#include <vector>

#include "sternway/dims.h"
#include "sternway/dtype.h"

namespace sternway {

/// An operator's settings: a reference to any copyable value, which its rules and kernels read back with
/// `as`.
class Attributes {
 public:
  Attributes() = default;
  /// `value` must outlive this object. Make it in the call's own arguments, or keep `owned()` instead.
  template <class T>
  explicit Attributes(const T& value)
      : value_(&value), type_(&typeid(T)), copy_([](const void* source) -> std::shared_ptr<const void> {
          return std::make_shared<T>(*static_cast<const T*>(source));
        }) {}

  /// Throws TypeError unless the value is a `T`.
  template <class T>
  const T& as() const {
    if (type_ == nullptr || *type_ != typeid(T)) throw_wrong_type(typeid(T));
    return *static_cast<const T*>(value_);
  }

  /// `as` for writing, on a copy of the value that no other object shares. Empty attributes become `T{}`.
  template <class T>
  T& edit() {
    if (owner_.use_count() != 1) {
      auto copy = value_ == nullptr ? std::make_shared<T>() : std::make_shared<T>(as<T>());
      *this = Attributes(*copy);
      owner_ = std::move(copy);
    }
    return const_cast<T&>(as<T>());
  }

  /// Attributes that hold their own copy of the value.
  Attributes owned() const;

 private:
  [[noreturn]] void throw_wrong_type(const std::type_info& wanted) const;

  const void* value_ = nullptr;
  const std::type_info* type_ = nullptr;
  std::shared_ptr<const void> (*copy_)(const void*) = nullptr;
  std::shared_ptr<const void> owner_;
};

using IntegerOrList = std::variant<std::int64_t, std::vector<std::int64_t>>;

/// Where one attribute is stored, as a pointer to each type that it may have. An enum over `std::uint8_t` is
/// seen as that. In Python an empty `Dims` or `optional` is None.
using AttributeSlot = std::variant<bool*, int*, std::int64_t*, float*, double*, DType*, std::uint8_t*, Dims*,
                                   std::array<std::int64_t, 2>*, std::vector<std::int64_t>*, IntegerOrList*,
                                   std::optional<std::vector<bool>>*, std::optional<double>*>;

namespace detail {

template <class T>
AttributeSlot slot_of(T& value) {
  if constexpr (std::is_enum_v<T> && !std::is_same_v<T, DType>) {
    return reinterpret_cast<std::underlying_type_t<T>*>(&value);
  } else {
    return &value;
  }
}

template <class Struct, class Member>
Struct struct_of(Member Struct::*);

}  // namespace detail

/// For `AttributeRule::field`: `member<&Options::axis>`, or `member<&Outer::options, &Options::axis>`.
template <auto First, auto... Nested>
AttributeSlot member(Attributes& attributes) {
  auto& settings = attributes.edit<decltype(detail::struct_of(First))>();
  return detail::slot_of(((settings.*First).*....*Nested));
}

/// For `AttributeRule::field`, where the attributes are one `T`, as in `Attributes(2.5F)`.
template <class T>
AttributeSlot whole(Attributes& attributes) {
  return detail::slot_of(attributes.edit<T>());
}

/// A setting that can be given by name. An operator's rules all point into one struct, whose members give
/// them their types and defaults.
struct AttributeRule {
  std::string name;
  AttributeSlot (*field)(Attributes&) = nullptr;
  /// It has no default.
  bool required = false;
  /// In Python it can be given only by keyword, and so can all that follow.
  bool keyword_only = false;
  /// In Python this `int` may also be an array that holds one.
  bool may_be_array = false;
  /// For an enum, the names of its values from 0 on.
  std::vector<std::string> choices{};
};

/// A dtype or a choice is given by its name, and any kind of list as integers. An integer also serves as a
/// number, and 0 or 1 as a flag.
using AttributeValue = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;

struct NamedAttribute {
  std::string name;
  AttributeValue value;
};

}  // namespace sternway
