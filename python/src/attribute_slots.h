#pragma once

// Each type of attribute as Python sees it.
#include "arguments.h"
#include "sternway/attributes.h"

namespace sternway::python {

/// Converts `value` and stores it in `slot`.
void read_attribute(const Argument& argument, const AttributeRule& rule, nb::handle value,
                    AttributeSlot slot);

/// What `slot` holds.
nb::object attribute_object(const AttributeRule& rule, AttributeSlot slot);

/// Its type in `_core.pyi`.
const char* attribute_annotation(const AttributeRule& rule, AttributeSlot slot);

}  // namespace sternway::python
