#pragma once

// Making objects of Python classes that derive from `tuple`.
#include "arguments.h"

namespace sternway::python {

/// `tuple.__new__(type, items)`, which goes past the class's own constructor.
inline nb::object new_tuple_of_class(nb::handle type, nb::handle items) {
  const auto new_tuple = reinterpret_cast<newfunc>(PyType_GetSlot(&PyTuple_Type, Py_tp_new));
  return checked(new_tuple(as_type(type), nb::make_tuple(items).ptr(), nullptr));
}

}  // namespace sternway::python
