// The extension's entry point, and its exceptions.
#include <new>
#include <stdexcept>
#include <string>

#include "bindings.h"
#include "signals.h"
#include "sternway/plugin_host.h"

namespace sternway::python {
namespace {

struct ErrorClasses {
  PyObject* base;
  PyObject* value;
  PyObject* type;
  PyObject* memory;
  PyObject* device;
  PyObject* plugin;
  PyObject* plugin_not_found;
  PyObject* invalid_plugin;
  PyObject* plugin_version;
  PyObject* plugin_start;
};

/// A path, or a driver's message, need not be UTF-8.
void set_error(PyObject* type, std::string_view message) {
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  if (text.is_valid()) PyErr_SetObject(type, text.ptr());
}

void translate(const std::exception_ptr& thrown, void* payload) {
  const auto& classes = *static_cast<const ErrorClasses*>(payload);
  try {
    std::rethrow_exception(thrown);
  } catch (const ValueError& error) {
    set_error(classes.value, error.what());
  } catch (const TypeError& error) {
    set_error(classes.type, error.what());
  } catch (const MemoryError& error) {
    set_error(classes.memory, error.what());
  } catch (const PluginNotFoundError& error) {
    set_error(classes.plugin_not_found, error.what());
  } catch (const InvalidPluginError& error) {
    set_error(classes.invalid_plugin, error.what());
  } catch (const PluginVersionError& error) {
    set_error(classes.plugin_version, error.what());
  } catch (const PluginStartError& error) {
    set_error(classes.plugin_start, error.what());
  } catch (const PluginError& error) {
    set_error(classes.plugin, error.what());
  } catch (const DeviceError& error) {
    set_error(classes.device, error.what());
  } catch (const Error& error) {
    set_error(classes.base, error.what());
  } catch (const std::bad_alloc&) {
    set_error(classes.memory, "the host is out of memory");
  } catch (const std::length_error&) {
    set_error(classes.memory, "a list of that length does not fit in memory");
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
  classes.plugin = add("PluginError", classes.device, "A plug-in did not load; nothing has been registered.");
  classes.plugin_not_found = add(
      "PluginNotFoundError", nb::make_tuple(nb::handle(classes.plugin), nb::handle(PyExc_FileNotFoundError)),
      "There is no file at a plug-in's path.");
  classes.invalid_plugin = add("InvalidPluginError", classes.plugin, "A file is not a valid plug-in.");
  classes.plugin_version =
      add("PluginVersionError", classes.plugin, "A plug-in was built for another version of the interface.");
  classes.plugin_start = add("PluginStartError", classes.plugin, "A plug-in failed to start.");
  nb::register_exception_translator(translate, &classes);
}

}  // namespace
}  // namespace sternway::python

NB_MODULE(_core, module) {
  namespace python = sternway::python;
  // Frameworks may hold our tensors past the interpreter's end, which is no fault of their users.
  nanobind::set_leak_warnings(false);
  nanobind::module_::import_("atexit").attr("register")(nanobind::cpp_function([] { python::begin_exit(); }));
  python::find_main_thread();
  sternway::prepare_thread_to_throw();
  python::bind_errors(module);
  python::bind_values(module);
  python::bind_operators(module);
  python::bind_align(module);
  python::bind_protocols(module);
  python::bind_decode(module);
  python::bind_ngram_model(module);
  python::bind_ctc_decoder(module);
  python::bind_blocks(module);
  python::bind_plugins(module);
  python::bind_runtime(module);
  python::bind_torch_threads(module);
  python::bind_xla(module);
}
