#include "values.h"

#include "tuple_classes.h"

namespace sternway::python {
namespace {

nb::handle tensor_array_class() {
  static nb::handle type;
  if (!type.is_valid()) {
    type = nb::getattr(nb::module_::import_("sternway._tensor_array"), "TensorArray").release();
  }
  return type;
}

template <class Kind>
nb::object new_object(Tensor&& tensor) {
  static const nb::handle type = nb::type<Kind>();
  nb::object object = nb::inst_alloc(type);
  new (nb::inst_ptr<Kind>(object)) Kind(std::move(tensor));
  nb::inst_mark_ready(object);
  return object;
}

}  // namespace

Tensor* tensor_in(nb::handle value) {
  // The three classes are final, so no subclass has to be looked for.
  static const std::array classes{nb::type<Dense>(), nb::type<Ragged>(), nb::type<SelectedRows>()};
  const nb::handle type = value.type();
  const bool is_ours = type.is(classes[0]) || type.is(classes[1]) || type.is(classes[2]);
  return is_ours && nb::inst_ready(value) ? nb::inst_ptr<Tensor>(value) : nullptr;
}

nb::object to_object(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  switch (tensor.layout()) {
    case Layout::ragged:
      return new_object<Ragged>(std::move(tensor));
    case Layout::selected_rows:
      return new_object<SelectedRows>(std::move(tensor));
    default:
      return new_object<Dense>(std::move(tensor));
  }
}

bool is_tensor_array(nb::handle value) {
  return PyTuple_Check(value.ptr()) && PyObject_TypeCheck(value.ptr(), as_type(tensor_array_class()));
}

nb::object to_tensor_array(const nb::list& items) {
  // The items are ours already, so the class's own conversion of them is skipped.
  return new_tuple_of_class(tensor_array_class(), items);
}

}  // namespace sternway::python
