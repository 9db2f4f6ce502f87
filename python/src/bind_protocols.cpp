// Python's protocols for the values and for `Alignment`: comparing, formatting, indexing and pickling. The
// methods lead to sternway/_protocols.py and sternway/_pickling.py, and the functions here serve those.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "call.h"
#include "exchange/export.h"
#include "sternway/align.h"
#include "sternway/subscript.h"

namespace sternway::python {
namespace {

using nb::handle;

template <class... Arguments>
nb::object call_in(const char* module, const char* function, const Arguments&... arguments) {
  return calling_python([&] { return nb::module_::import_(module).attr(function)(arguments...); });
}

constexpr const char* kProtocols = "sternway._protocols";

template <class T>
auto class_of() {
  return nb::borrow<nb::class_<T>>(nb::type<T>());
}

nb::object subscript_of(handle x,
                        const std::vector<std::tuple<int64_t, std::optional<int64_t>, int64_t>>& axes) {
  Call call("index");
  const Tensor whole = call.input("self", x);
  std::vector<Subscript> subscripts;
  subscripts.reserve(axes.size());
  for (const auto& [start, count, step] : axes) subscripts.push_back({start, count, step});
  return to_object(call.run([&] { return subscript(whole, subscripts); }));
}

Alignment alignment_of(
    const Dense& paths, const Dense& scores,
    const std::vector<std::vector<std::tuple<int64_t, int64_t, int64_t, double>>>& sequences) {
  std::vector<std::vector<TokenSpan>> spans;
  for (const auto& sequence : sequences) {
    spans.emplace_back();
    for (const auto& [token, start, end, score] : sequence)
      spans.back().push_back({token, start, end, score});
  }
  return {paths, scores, std::move(spans)};
}

}  // namespace

void bind_protocols(nb::module_& module) {
  for (const char* name : {"__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"}) {
    class_of<Dense>().def(
        name, [name](handle self, handle other) { return call_in(kProtocols, "compare", name, self, other); },
        parameter("other"));
  }
  const auto add_equality = [](auto type) {
    type.def(
        "__eq__",
        [](handle self, handle other) { return call_in(kProtocols, "have_equal_parts", self, other); },
        parameter("other"));
    type.def("__hash__", [](handle self) { return call_in(kProtocols, "hash_of_shapes", self); });
  };
  add_equality(class_of<Ragged>());
  add_equality(class_of<SelectedRows>());
  add_equality(class_of<Alignment>());

  const auto get_item = [](handle self, handle key) { return call_in(kProtocols, "get_item", self, key); };
  const auto iterate = [](handle self) { return call_in(kProtocols, "iterate", self); };
  class_of<Dense>()
      .def("__getitem__", get_item, parameter("key"))
      .def("__iter__", iterate)
      .def(
          "__format__", [](handle self, handle spec) { return call_in(kProtocols, "formatted", self, spec); },
          nb::arg("spec"));
  class_of<Ragged>().def("__getitem__", get_item, parameter("key")).def("__iter__", iterate);

  const auto reduce = [](handle self) { return call_in("sternway._pickling", "reduce", self); };
  class_of<Tensor>().def("__reduce__", reduce);
  class_of<Alignment>().def("__reduce__", reduce);

  module.def("_subscript", subscript_of, nb::arg("x"), nb::arg("axes"));
  module.def("_alignment", alignment_of, nb::arg("paths"), nb::arg("scores"), nb::arg("spans"));
  module.def("_is_leaf", is_leaf, nb::arg("x"));
  module.def("_raw_numpy", to_raw_numpy, nb::arg("x"));
  module.def(
      "_readable_numpy", [](handle x) { return to_readable_numpy("compare", x); }, nb::arg("x"));
}

}  // namespace sternway::python
