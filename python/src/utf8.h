#pragma once

// Python's strings as UTF-8, and back.
#include <string>
#include <string_view>
#include <vector>

#include "arguments.h"

namespace sternway::python {

/// A `str`, or `bytes` as they are.
inline std::string to_utf8(const Argument& argument, nb::handle value) {
  if (PyBytes_Check(value.ptr())) {
    const auto bytes = nb::borrow<nb::bytes>(value);
    return {bytes.c_str(), bytes.size()};
  }
  if (!PyUnicode_Check(value.ptr())) fail_type(argument, value, "a string");
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

inline std::vector<std::string> to_utf8_list(const Argument& argument, nb::handle values) {
  std::vector<std::string> texts;
  for (const nb::handle item : items_of(argument, values, "a list of strings")) {
    texts.push_back(to_utf8(argument[texts.size()], item));
  }
  return texts;
}

/// Bytes that are not UTF-8 become U+FFFD.
inline nb::object from_utf8(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

/// A list of `convert(item)` for each item.
template <class Item, class Convert>
nb::list to_list(const std::vector<Item>& items, const Convert& convert) {
  nb::list list;
  for (const Item& item : items) list.append(convert(item));
  return list;
}

}  // namespace sternway::python
