// Choosing the way in for an array.
#include "exchange/import.h"

#include <unordered_map>

namespace sternway::python {
namespace {

const dlpack::ExchangeTable* exchange_table(nb::handle type) {
  using dlpack::ExchangeTable;
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), ExchangeTable::kCapsule) == 0) return nullptr;
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), ExchangeTable::kCapsule));
  while (table != nullptr && table->version.major_number != 1) table = table->older;
  return table;
}

/// The module called `name`, if it has been imported and `type` derives from its `class_name`. A library that
/// was never imported has made no arrays.
nb::handle module_with_base(nb::handle type, const char* name, const char* class_name) {
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  if (!module.is_valid()) return {};
  const nb::object base = nb::getattr(module, class_name, nb::none());
  const bool derives = PyType_Check(base.ptr()) && PyType_IsSubtype(as_type(type), as_type(base)) != 0;
  return derives ? module : nb::handle();
}

Producer describe_type_of(nb::handle value) {
  struct Known {
    Producer::Library library;
    const char* module;
    const char* array_class;
  };
  static constexpr std::array<Known, 5> kKnown{{{Producer::numpy, "numpy", "ndarray"},
                                                {Producer::torch, "torch", "Tensor"},
                                                {Producer::paddle, "paddle", "Tensor"},
                                                {Producer::jax, "jax", "Array"},
                                                {Producer::cupy, "cupy", "ndarray"}}};
  const nb::handle type = value.type();
  const bool is_time = module_with_base(type, "numpy", "datetime64").is_valid() ||
                       module_with_base(type, "numpy", "timedelta64").is_valid();
  Producer producer{.table = exchange_table(type),
                    .has_dlpack = !is_time && nb::hasattr(type, "__dlpack__"),
                    .has_buffer = !is_time && PyObject_CheckBuffer(value.ptr()) != 0};
  for (const Known& known : kKnown) {
    if (const nb::handle module = module_with_base(type, known.module, known.array_class);
        module.is_valid()) {
      producer.library = known.library;
      producer.module = module.inc_ref();
    }
  }
  producer.has_numpy_fields = has_numpy_fields(type, producer);
  return producer;
}

const Producer& producer_of(nb::handle value) {
  static auto* const producers = new std::unordered_map<PyObject*, Producer>;
  const nb::handle type = value.type();
  if (const auto found = producers->find(type.ptr()); found != producers->end()) return found->second;
  const Producer producer = describe_type_of(value);
  type.inc_ref();  // so that no other type can get its address
  return producers->emplace(type.ptr(), producer).first->second;
}

// Out of line, so that the common NumPy array does not pay for its frame.
[[gnu::noinline]] Imported import_any(const ImportRequest& request, nb::handle value,
                                      const Producer& producer) {
  if (producer.table == nullptr && producer.has_buffer) {
    if (Tensor tensor = import_buffer(request, value, producer); tensor.defined()) return {std::move(tensor)};
  }
  if (producer.table != nullptr || producer.has_dlpack) return import_dlpack(request, value, producer);

  if (request.for_writing) fail_type(request.argument, value, "an array that can be written");
  if (!is_python_data(value) && !nb::hasattr(value, "__array__")) {
    fail_type(request.argument, value, "a tensor, an array with DLPack or the buffer protocol, or a list");
  }
  const nb::object array = numpy_attribute("asarray")(value);
  return {import_buffer(request, array, producer_of(array))};
}

}  // namespace

bool is_python_data(nb::handle value) {
  PyObject* const object = value.ptr();
  return is_list(value) || PyLong_Check(object) || PyFloat_CheckExact(object) ||
         PyComplex_CheckExact(object) || PyRange_Check(object);
}

Imported import_array(const ImportRequest& request, nb::handle value) {
  try {
    const Producer& producer = producer_of(value);
    if (producer.has_numpy_fields) {
      if (Tensor tensor = import_numpy_fields(value); tensor.defined()) return {std::move(tensor)};
    }
    return import_any(request, value, producer);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const Argument& argument = request.argument;
    const std::string reason = join(argument, " (", nb::inst_name(value).c_str(),
                                    ") cannot be read as an array: ", text_of(error.value()));
    if (error.matches(PyExc_MemoryError)) fail<MemoryError>(argument.op, reason);
    if (error.matches(PyExc_ValueError)) fail(argument.op, reason);
    fail<TypeError>(argument.op, reason);
  }
}

void check_rank(const Argument& argument, int rank) {
  if (rank < 0 || rank > kMaxRank) {
    fail(argument.op, argument, " has ", rank, " axes, but a tensor has at most ", kMaxRank);
  }
}

}  // namespace sternway::python
