#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "sternway/context.h"
#include "sternway/view.h"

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

  /// Attributes that hold their own copy of the value.
  Attributes owned() const;

 private:
  [[noreturn]] void throw_wrong_type(const std::type_info& wanted) const;

  const void* value_ = nullptr;
  const std::type_info* type_ = nullptr;
  std::shared_ptr<const void> (*copy_)(const void*) = nullptr;
  std::shared_ptr<const void> owner_;
};

/// What a kernel gets. The arguments have passed the operator's checks, at least one output has elements, and
/// an output overlaps an input only if it is that very view and the input is declared `in_place`.
struct KernelCall {
  const Context& context;
  std::span<const View> inputs;
  std::span<const View> outputs;
  const Attributes& attributes;
};

/// Fills the outputs, on the context's stream, with temporary memory from a `Scratch`. Views have any
/// strides.
using Kernel = void (*)(const KernelCall& call);

/// Adds the kernel that serves `op` on `backend` for each of `dtypes`. Layout and dtype are those of the
/// first input whose elements are read; a kernel for the exact layout is preferred to one for `Layout::any`.
/// Throws ValueError if the operator is unknown or already has such a kernel.
void register_kernel(std::string_view op, Backend backend, Layout layout, std::span<const DType> dtypes,
                     Kernel kernel);

struct KernelKey {
  std::string op;
  Backend backend;
  Layout layout;
  DType dtype;
};

/// Every registered kernel.
std::vector<KernelKey> kernels();

}  // namespace sternway
