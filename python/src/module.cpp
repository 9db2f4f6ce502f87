// The extension's entry point, and its exceptions.
#include <new>
#include <stdexcept>
#include <string>

#include "bindings.h"
#include "sternway/error.h"

namespace sternway::python {
namespace {

struct ErrorClasses {
  PyObject* base;
  PyObject* value;
  PyObject* type;
  PyObject* memory;
  PyObject* device;
};

void translate(const std::exception_ptr& thrown, void* payload) {
  const auto& classes = *static_cast<const ErrorClasses*>(payload);
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    PyErr_SetString(classes.value, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(classes.type, error.what());
  } catch (const MemoryError& error) {
    PyErr_SetString(classes.memory, error.what());
  } catch (const DeviceError& error) {
    PyErr_SetString(classes.device, error.what());
  } catch (const Error& error) {
    PyErr_SetString(classes.base, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_SetString(classes.memory, "the host is out of memory");
  } catch (const std::length_error&) {
    PyErr_SetString(classes.memory, "a list of that length does not fit in memory");
  }
}

void bind_errors(nb::module_& module) {
  static ErrorClasses classes{};
  const auto add = [&](const char* name, nb::handle bases, const char* doc) {
    const std::string qualified = std::string("sternway.") + name;
    PyObject* const type = PyErr_NewExceptionWithDoc(qualified.c_str(), doc, bases.ptr(), nullptr);
    if (type == nullptr) throw nb::python_error();
    module.attr(name) = nb::handle(type);
    return type;
  };
  const auto also = [](PyObject* builtin) {
    return nb::make_tuple(nb::handle(classes.base), nb::handle(builtin));
  };
  classes.base = add("Error", PyExc_Exception, "The base of sternway's errors.");
  classes.value = add("ValueError", also(PyExc_ValueError), "An argument has a wrong shape or value.");
  classes.type = add("TypeError", also(PyExc_TypeError), "An argument has a wrong type, dtype or layout.");
  classes.memory = add("MemoryError", also(PyExc_MemoryError), "Memory ran out; the library stays usable.");
  classes.device = add("DeviceError", also(PyExc_RuntimeError), "A device is missing, or its driver failed.");
  nb::register_exception_translator(translate, &classes);
}

}  // namespace
}  // namespace sternway::python

NB_MODULE(_core, module) {
  namespace python = sternway::python;
  // Frameworks may hold our tensors past the interpreter's end, which is no fault of their users.
  nanobind::set_leak_warnings(false);
  nanobind::module_::import_("atexit").attr("register")(
      nanobind::cpp_function([] { python::stop_deferring(); }));
  python::bind_errors(module);
  python::bind_values(module);
  python::bind_operators(module);
  python::bind_align(module);
  python::bind_blocks(module);
  python::bind_runtime(module);
  python::bind_torch_threads(module);
}
