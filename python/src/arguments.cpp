#include "arguments.h"

#include "exchange/owners.h"

#include <algorithm>
#include <climits>

#include "sternway/plugin_host.h"

namespace sternway::python {
namespace {

std::string dtype_names() {
  std::string names;
  for (const DType dtype : kAllDTypes) names += join(names.empty() ? "" : ", ", dtype);
  return names;
}

/// The UTF-8 of a `str`, which the string owns; empty if it has none, as with a lone surrogate.
std::string_view utf8_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char* const bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (bytes != nullptr) return {bytes, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return {};
}

nb::object as_index(const Argument& argument, nb::handle value) {
  nb::object number = nb::steal(PyBool_Check(value.ptr()) ? nullptr : PyNumber_Index(value.ptr()));
  if (!number.is_valid()) {
    PyErr_Clear();
    fail_type(argument, value, "an integer");
  }
  return number;
}

DType dtype_named(const Argument& argument, std::string_view name) {
  if (const auto dtype = find_dtype(name)) return *dtype;
  fail<TypeError>(argument.op, argument, " is '", name, "', but must be one of ", dtype_names());
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Argument& argument) {
  stream << argument.name;
  return argument.index < 0 ? stream : stream << '[' << argument.index << ']';
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

std::string text_of(nb::handle value) {
  const nb::object text = checked(PyObject_Str(value.ptr()));
  if (const std::string_view plain = utf8_of(text); !plain.empty() && plain.find('\0') == std::string::npos) {
    return std::string(plain);
  }
  const nb::object escaped = text.attr("replace")(nb::str("\0", 1), "\\x00");
  return PyBytes_AsString(
      checked(PyUnicode_AsEncodedString(escaped.ptr(), "utf-8", "backslashreplace")).ptr());
}

void fail_type(const Argument& argument, nb::handle value, const char* wanted) {
  const nb::object shortened = nb::module_::import_("reprlib").attr("repr")(value);
  fail<TypeError>(argument.op, argument, " is ", text_of(shortened), " (", nb::inst_name(value).c_str(),
                  "), but must be ", wanted);
}

void fail_dtype(const Argument& argument, const std::string& name) {
  fail<TypeError>(argument.op, argument, " has dtype ", name, ", but must have one of ", dtype_names());
}

nb::object numpy_attribute(const char* name) {
  // Not an initialiser: an import may let go of the GIL, and another thread would then block on its guard.
  static nb::handle module;
  if (!module.is_valid()) module = nb::module_::import_("numpy").release();
  return module.attr(name);
}

bool has_items(nb::handle value) {
  if (is_list(value)) return true;
  if (PyLong_Check(value.ptr()) || PyUnicode_Check(value.ptr())) return false;
  if (nb::hasattr(value, "tolist") && nb::hasattr(value, "shape"))
    return nb::len(nb::getattr(value, "shape")) > 0;
  return PySequence_Check(value.ptr()) != 0;
}

nb::tuple items_of(const Argument& argument, nb::handle value, const char* wanted) {
  if (PyTuple_CheckExact(value.ptr())) return nb::borrow<nb::tuple>(value);
  if (!has_items(value)) fail_type(argument, value, wanted);
  const bool is_array = !is_list(value) && nb::hasattr(value, "tolist");
  const nb::object sequence = is_array ? value.attr("tolist")() : nb::borrow(value);
  return nb::steal<nb::tuple>(checked(PySequence_Tuple(sequence.ptr())).release());
}

std::int64_t to_integer(const Argument& argument, nb::handle value) {
  const nb::object number = PyLong_CheckExact(value.ptr())
                                ? nb::borrow(value)
                                : calling_python([&] { return as_index(argument, value); });
  int overflow = 0;
  const std::int64_t result = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow != 0) fail(argument.op, argument, " is ", text_of(number), ", but must fit in 64 bits");
  return result;
}

int to_int(const Argument& argument, nb::handle value) {
  const std::int64_t result = to_integer(argument, value);
  if (result < INT_MIN || result > INT_MAX) {
    fail(argument.op, argument, " is ", result, ", but must fit in 32 bits");
  }
  return static_cast<int>(result);
}

double to_number(const Argument& argument, nb::handle value) {
  const double result = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    fail_type(argument, value, "a number");
  }
  return result;
}

bool to_flag(const Argument& argument, nb::handle value) {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (!PyLong_Check(value.ptr()) && !value.type().is(numpy_attribute("bool_"))) {
    fail_type(argument, value, "True or False");
  }
  return PyObject_IsTrue(value.ptr()) == 1;
}

std::vector<std::int64_t> to_integers(const Argument& argument, nb::handle value) {
  const nb::tuple items = items_of(argument, value, "a sequence of integers");
  std::vector<std::int64_t> result;
  result.reserve(items.size());
  const std::string name =
      argument.index < 0 ? std::string() : argument.name + ('[' + std::to_string(argument.index)) + ']';
  const Argument list{argument.op, name.empty() ? argument.name : name.c_str()};
  for (const nb::handle item : items) result.push_back(to_integer(list[result.size()], item));
  return result;
}

RowSplits to_levels(const Argument& argument, nb::handle value) {
  const nb::tuple items = items_of(argument, value, "a sequence of integers, or a sequence of them");
  if (items.size() == 0 || !has_items(items[0])) return {to_integers(argument, items)};
  RowSplits levels;
  for (const nb::handle item : items) levels.push_back(to_integers(argument[levels.size()], item));
  return levels;
}

Dims to_dims(const Argument& argument, nb::handle value) {
  if (!has_items(value)) return {to_integer(argument, value)};
  const auto values = to_integers(argument, value);
  if (values.size() > kMaxRank) {
    fail(argument.op, argument, " has ", values.size(), " entries, but a tensor has at most ", kMaxRank,
         " axes");
  }
  return Dims(values);
}

std::optional<DType> find_dtype(std::string_view name) {
  // The floating ones are asked for most.
  for (const auto dtypes : std::array<std::span<const DType>, 2>{kFloatingDTypes, kAllDTypes}) {
    for (const DType dtype : dtypes) {
      if (name_of(dtype) == name) return dtype;
    }
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_code(char code, std::int64_t size) {
  const auto of_size = [size](std::initializer_list<DType> dtypes) -> std::optional<DType> {
    for (const DType dtype : dtypes) {
      if (size_of(dtype) == size) return dtype;
    }
    return std::nullopt;
  };
  switch (code) {
    case '?':
      return of_size({DType::boolean});
    case 'B':
      return of_size({DType::uint8});
    case 'b':
    case 'h':
    case 'i':
    case 'l':
    case 'q':
    case 'n':
      return of_size({DType::int8, DType::int16, DType::int32, DType::int64});
    case 'e':
    case 'f':
    case 'd':
      return of_size({DType::float16, DType::float32, DType::float64});
    case 'F':
    case 'D':
      return of_size({DType::complex64, DType::complex128});
    default:
      return std::nullopt;
  }
}

DType to_dtype(const Argument& argument, nb::handle value) {
  if (PyUnicode_Check(value.ptr())) {
    const auto plain = PyUnicode_CheckExact(value.ptr()) ? find_dtype(utf8_of(value)) : std::nullopt;
    return plain ? *plain : dtype_named(argument, text_of(value));
  }
  if (value.is_none()) fail_type(argument, value, "a dtype or its name");
  const nb::object dtype =
      nb::steal(PyObject_CallFunctionObjArgs(numpy_attribute("dtype").ptr(), value.ptr(), nullptr));
  if (!dtype.is_valid()) {
    PyErr_Clear();
    // PyTorch's and Paddle's dtypes print as "torch.float32" and "paddle.float32".
    const std::string text = text_of(value);
    if (!text.starts_with("torch.") && !text.starts_with("paddle.")) {
      fail_type(argument, value, "a dtype or its name");
    }
    return dtype_named(argument, text.substr(text.find('.') + 1));
  }
  // NumPy works out a dtype's name in Python, which takes longer than a small call.
  // The letters of the dtypes that a package adds mean nothing.
  constexpr int kFirstAddedNumber = 256;
  const char code =
      nb::cast<int>(dtype.attr("num")) < kFirstAddedNumber ? text_of(dtype.attr("char"))[0] : '\0';
  const auto known = dtype_of_code(code, nb::cast<int>(dtype.attr("itemsize")));
  return known ? *known : dtype_named(argument, text_of(dtype.attr("type").attr("__name__")));
}

std::string to_path(const Argument& argument, nb::handle value) {
  if (!PyUnicode_Check(value.ptr()) && !PyBytes_Check(value.ptr()) && !nb::hasattr(value, "__fspath__"))
    fail_type(argument, value, "a string or a path");
  const auto encoded = nb::borrow<nb::bytes>(nb::module_::import_("os").attr("fsencode")(value));
  return {encoded.c_str(), encoded.size()};
}

Device to_device(const Argument& argument, nb::handle value) {
  // A torch.device has a `type`, and prints as our names do.
  if (!PyUnicode_Check(value.ptr()) && !nb::hasattr(value, "type")) {
    fail_type(argument, value, "a name such as 'cpu' or 'cuda:0'");
  }
  try {
    return parse_device(text_of(value));
  } catch (const ValueError& error) {
    fail(argument.op, error.what());
  } catch (const PluginError&) {
    throw;  // from STERNWAY_PLUGINS, and no fault of this argument
  } catch (const DeviceError& error) {
    fail<DeviceError>(argument.op, error.what());
  }
}

}  // namespace sternway::python
