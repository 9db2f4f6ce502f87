#pragma once

// Python objects as integers, flags, dtypes and devices. Bindings take plain objects and convert them here,
// so that an error can name the operator and the argument.
#include <optional>
#include <string>
#include <vector>

#include "base/check.h"
#include "exchange/owners.h"
#include "sternway/values.h"

namespace sternway::python {

/// What an error calls an argument.
struct Argument {
  const char* op;
  const char* name;
  /// Its place, if it is an item of a list.
  std::int64_t index = -1;

  Argument operator[](std::size_t item) const { return {op, name, static_cast<std::int64_t>(item)}; }
};

std::ostream& operator<<(std::ostream& stream, const Argument& argument);

/// A parameter that lets None through to our own checks.
inline auto parameter(const char* name) { return nb::arg(name).none(); }
/// One whose default is None.
inline auto optional(const char* name) { return parameter(name) = nb::none(); }

/// `str(value)`, with escapes for the characters that a message cannot hold.
std::string text_of(nb::handle value);

/// Throws TypeError: "`argument` is `value`, but must be `wanted`".
[[noreturn]] void fail_type(const Argument& argument, nb::handle value, const char* wanted);

/// Takes over a new reference from the C API, or throws the pending exception if it is null.
nb::object checked(PyObject* result);

/// An attribute of NumPy, which is imported at the first need.
nb::object numpy_attribute(const char* name);

inline PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

inline bool is_list(nb::handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

/// The items of a sequence, or of an array as Python numbers; `wanted` words the error for anything else.
nb::tuple items_of(const Argument& argument, nb::handle value, const char* wanted);

/// Whether `value` is a sequence, or an array with at least one axis.
bool has_items(nb::handle value);

/// Whether NumPy has the dtype only through ml_dtypes.
constexpr bool needs_ml_dtypes(DType dtype) { return dtype == DType::bfloat16 || is_float8(dtype); }

/// Empty for a name that is none.
std::optional<DType> find_dtype(std::string_view name);

std::int64_t to_integer(const Argument& argument, nb::handle value);
int to_int(const Argument& argument, nb::handle value);
double to_number(const Argument& argument, nb::handle value);
bool to_flag(const Argument& argument, nb::handle value);
std::vector<std::int64_t> to_integers(const Argument& argument, nb::handle value);
/// One sequence of integers, or a sequence of them.
RowSplits to_levels(const Argument& argument, nb::handle value);
/// One integer or a sequence of them.
Dims to_dims(const Argument& argument, nb::handle value);
DType to_dtype(const Argument& argument, nb::handle value);
Device to_device(const Argument& argument, nb::handle value);
std::string to_path(const Argument& argument, nb::handle value);

/// The dtype for a type code of the `struct` module with elements of `size` bytes.
std::optional<DType> dtype_of_code(char code, std::int64_t size);

/// Throws TypeError for an array whose elements, called `name`, are of none of our dtypes.
[[noreturn]] void fail_dtype(const Argument& argument, const std::string& name);

}  // namespace sternway::python
