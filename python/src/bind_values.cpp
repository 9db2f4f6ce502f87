// Tensor, Ragged and SelectedRows, and the functions that make tensors.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/backends.h"
#include "bindings.h"
#include "call.h"
#include "exchange/export.h"
#include "sternway/ops.h"

namespace sternway::python {
namespace {

using nb::handle;

nb::object shape_of(const Tensor& tensor) {
  nb::list extents;
  for (const std::int64_t extent : tensor.shape()) extents.append(extent);
  return checked(PyList_AsTuple(extents.ptr()));
}

void set_grad(const Tensor& tensor, handle grad) {
  if (!grad.is_none()) fail_type({"grad", "the new value"}, grad, "None, which clears the gradient");
  tensor.clear_grad();
}

nb::object get_grad(handle self) {
  // A row-sparse gradient of a ragged or row-sparse value is made dense here, by a kernel.
  Call call("grad");
  const Tensor tensor = call.input("self", self);
  return to_object(tensor.layout() == Layout::dense ? tensor.grad()
                                                    : call.run([&] { return tensor.grad(); }));
}

void backward(handle self, handle grad, handle create_graph) {
  Call call("backward");
  const bool records = to_flag(call["create_graph"], create_graph);
  const Tensor root = call.input("self", self);
  const Tensor upstream =
      grad.is_none() ? Tensor() : call.gradient("grad", grad, root.dtype(), root.device());
  call.expect_long();  // the size of the root says nothing of the graph behind it
  call.run([&] { root.backward(upstream, records); });
}

nb::object to(handle self, handle device) {
  const Device target = to_device({"to", "device"}, device);
  const Tensor* const own = tensor_in(self);
  return own != nullptr && own->device() == target ? nb::borrow(self)
                                                   : to_object(moved_to("to", self, target));
}

nb::object only_element(const char* op, const Dense& tensor) {
  if (tensor.numel() != 1) fail(op, "the tensor has shape ", tensor.shape(), ", but must hold one element");
  return to_readable_numpy(op, to_object(tensor)).attr("item")();
}

nb::object as_index(const Dense& tensor) {
  if (is_differentiable(tensor.dtype()) || tensor.dtype() == DType::boolean || tensor.numel() != 1) {
    fail<TypeError>("index", "the tensor is ", tensor.dtype(), " with shape ", tensor.shape(),
                    ", but must hold one integer");
  }
  return only_element("index", tensor);
}

std::int64_t length_of(const Dense& tensor) {
  if (tensor.rank() == 0) fail<TypeError>("len", "the tensor is 0-D, so it has no length");
  return tensor.shape()[0];
}

nb::object as_array(handle self, handle dtype, handle copy) {
  const Call call("__array__");
  const bool never_copy = !copy.is_none() && !to_flag(call["copy"], copy);
  const Tensor* const own = tensor_in(self);
  if (never_copy && own != nullptr && own->device() != kCpu) {
    fail("__array__", "copy is False, but the tensor is on ", own->device());
  }
  const nb::object shared = to_numpy("__array__", self);
  const bool always_copy = !copy.is_none() && !never_copy;
  nb::object array =
      calling_python([&] { return numpy_attribute(always_copy ? "array" : "asarray")(shared, dtype); });
  if (never_copy && !array.is(shared))
    fail("__array__", "copy is False, but dtype ", text_of(dtype), " needs one");
  return array;
}

std::string printed(handle array, const char* prefix) {
  const nb::object print = numpy_attribute("array2string");
  const nb::tuple arguments = nb::make_tuple(array);
  nb::dict options;
  options["separator"] = ", ";
  options["prefix"] = prefix;
  return text_of(
      checked(calling_python([&] { return PyObject_Call(print.ptr(), arguments.ptr(), options.ptr()); })));
}

std::string printed(const std::vector<std::int64_t>& numbers) {
  // Long lists are cut short in the middle.
  constexpr std::size_t kEdge = 8;
  std::string text;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (i == kEdge && numbers.size() > 3 * kEdge) {
      text += ", ...";
      i = numbers.size() - kEdge;
    }
    text += join(i == 0 ? "" : ", ", numbers[i]);
  }
  return '[' + text + ']';
}

/// "Kind(elements, `structure`dtype=...)"
std::string describe(const char* opening, const Tensor& tensor, const std::string& structure = "") {
  const bool has_elements = tensor.device() != kMeta;
  const std::string elements =
      has_elements ? printed(to_readable_numpy("repr", to_object(detail::values_of(tensor))), opening)
                   : "...";
  const bool shape_shows = tensor.numel() > 0 && elements.find("...") == std::string::npos;
  return join(opening, elements, ", ", structure,
              shape_shows ? "" : "shape=" + text_of(shape_of(tensor)) + ", ", "dtype='", tensor.dtype(), "'",
              tensor.device() == kCpu ? "" : join(", device='", tensor.device(), "'"),
              tensor.requires_grad() ? ", requires_grad=True)" : ")");
}

std::string describe_ragged(const Ragged& value) {
  std::string levels;
  for (const auto& splits : value.row_splits()) levels += (levels.empty() ? "" : ", ") + printed(splits);
  return describe("Ragged(", value, "row_splits=[" + levels + "], ");
}

std::string describe_selected_rows(const SelectedRows& value) {
  return describe("SelectedRows(", value,
                  join("rows=", printed(value.rows()), ", height=", value.height(), ", "));
}

/// The values of a new `Ragged` or `SelectedRows`.
Tensor shared_values(const char* op, handle values) {
  Call call(op);
  Tensor tensor = call.input("values", values);
  if (on_accelerator(tensor.device())) call.run([] {});  // orders the caller's stream after the producer's
  return tensor;
}

nb::object from_padded(handle padded, handle lengths, handle batch_first) {
  Call call("Ragged.from_padded");
  const Tensor source = call.input("padded", padded);
  const auto sizes = to_integers(call["lengths"], lengths);
  const bool first = to_flag(call["batch_first"], batch_first);
  return to_object(call.run([&] { return Ragged::from_padded(source, sizes, first); }));
}

nb::object to_padded(handle self, handle padding_value, handle batch_first) {
  Call call("Ragged.to_padded");
  const Ragged value(call.input("self", self));
  const double padding = to_number(call["padding_value"], padding_value);
  const bool first = to_flag(call["batch_first"], batch_first);
  // At worst one sequence holds all the rows.
  call.expect(static_cast<double>(value.numel()) * static_cast<double>(value.row_splits()[0].size()));
  return to_object(call.run([&] { return value.to_padded(padding, first); }));
}

nb::object merge(handle self) {
  Call call("SelectedRows.merge");
  const SelectedRows value(call.input("self", self));
  return to_object(call.run([&] { return value.merge(); }));
}

nb::object to_dense(handle self) {
  Call call("SelectedRows.to_dense");
  const SelectedRows value(call.input("self", self));
  call.expect(static_cast<double>(value.height()) *
              static_cast<double>(value.shape().product(1, value.rank())));
  return to_object(call.run([&] { return value.to_dense(); }));
}

nb::object make_tensor(handle data, handle dtype, handle device, handle requires_grad) {
  Call call("tensor");
  const Tensor source = call.input("data", data).detach();
  if (source.layout() != Layout::dense) fail_type(call["data"], data, "dense; pass its values");
  const DType wanted = dtype.is_none() ? source.dtype() : to_dtype(call["dtype"], dtype);
  const Device target = device.is_none() ? source.device() : to_device(call["device"], device);
  const bool leaf = to_flag(call["requires_grad"], requires_grad);
  if (leaf && !is_differentiable(wanted)) {
    fail<TypeError>("tensor", "requires_grad is True, but the dtype is ", wanted,
                    "; it must be floating or complex");
  }
  call.use(target);
  if (target != source.device() && target != kMeta) call.wait_for_arguments();
  if (target == kCpu && source.device() == kCpu && wanted == source.dtype()) {
    return to_object(source.set_requires_grad(leaf));
  }
  return to_object(call.run([&] {
    // A plug-in need not have a cast.
    const bool moves_first = target == kMeta || (target == kCpu && is_plugin(source.device().backend));
    const Tensor placed = moves_first ? source.to(target) : source;
    return Tensor(
        (wanted == placed.dtype() ? placed : cast(placed, wanted)).to(target).set_requires_grad(leaf));
  }));
}

nb::object make_shaped(const char* op, Tensor (*make)(const Dims&, DType, Device), handle shape, handle dtype,
                       handle device) {
  Call call(op);
  const Dims extents = to_dims(call["shape"], shape);
  const DType type = to_dtype(call["dtype"], dtype);
  const Device target = to_device(call["device"], device);
  checked_bytes(op, extents, type);
  call.use(target);
  call.expect(static_cast<double>(extents.product()));
  return to_object(call.run([&] { return make(extents, type, target); }));
}

void bind_shared(nb::module_& module) {
  nb::class_<Tensor>(module, "_Value", "What Tensor, Ragged and SelectedRows have in common.")
      .def_prop_ro("shape", shape_of, "The extents; of the values, for a Ragged or SelectedRows.")
      .def_prop_ro("ndim", &Tensor::rank)
      .def_prop_ro("dtype", [](const Tensor& self) { return std::string(name_of(self.dtype())); })
      .def_prop_ro("device", [](const Tensor& self) { return to_string(self.device()); })
      .def_prop_rw("requires_grad", &Tensor::requires_grad,
                   [](const Tensor& self, handle required) {
                     self.set_requires_grad(to_flag({"requires_grad", "the new value"}, required));
                   })
      .def_prop_rw("grad", get_grad, set_grad, nb::for_setter(parameter("value")),
                   "The sum of what `backward` has sent here, or None. Assign None to clear it.")
      .def("backward", backward, optional("grad"), nb::kw_only(), parameter("create_graph") = false,
           "Adds to the `grad` of every leaf that this value depends on. `grad` defaults to ones.\n\n"
           "With `create_graph` those gradients are on the tape, and can be differentiated in turn.")
      .def("to", to, parameter("device"),
           "This value if it is on `device`, or else a differentiable copy there.")
      .def(
          "detach", [](const Tensor& self) { return to_object(self.detach()); },
          "The same elements, cut off from the tape.");
}

void bind_dense(nb::module_& module) {
  nb::class_<Dense, Tensor>(module, "Tensor", nb::is_final(), nb::is_weak_referenceable(),
#if NB_VERSION_MAJOR >= 3
                            nb::pooled(),  // reuses the objects of results that have died
#endif
                            "A dense tensor. Make one with `tensor`, `empty` or `zeros`.")
      .def(
          "numpy", [](handle self) { return to_numpy("numpy", self); },
          "An array on the same memory, or a copy if the tensor is on a GPU. bfloat16 and float8 need "
          "ml_dtypes.")
      .def(
          "tolist", [](handle self) { return to_readable_numpy("tolist", self).attr("tolist")(); },
          "The elements as nested lists of Python numbers.")
      .def(
          "item", [](const Dense& self) { return only_element("item", self); },
          "The only element, as a Python number.")
      .def("__float__",
           [](const Dense& self) { return checked(PyNumber_Float(only_element("float", self).ptr())); })
      .def("__complex__",
           [](const Dense& self) {
             return nb::handle(reinterpret_cast<PyObject*>(&PyComplex_Type))(only_element("complex", self));
           })
      .def("__int__",
           [](const Dense& self) { return checked(PyNumber_Long(only_element("int", self).ptr())); })
      .def("__bool__",
           [](const Dense& self) { return PyObject_IsTrue(only_element("bool", self).ptr()) == 1; })
      .def("__index__", as_index)
      .def("__len__", length_of)
      .def("__repr__", [](const Dense& self) { return describe("Tensor(", self); })
      .def("__array__", as_array, optional("dtype"), optional("copy"))
      .def("__dlpack__", to_dlpack, nb::kw_only(), optional("stream"), optional("max_version"),
           optional("dl_device"), optional("copy"))
      .def("__dlpack_device__", [](const Dense& self) { return dlpack_device(self); });
}

void bind_ragged(nb::module_& module) {
  nb::class_<Ragged, Tensor>(module, "Ragged", nb::is_final(), nb::is_weak_referenceable(),
                             "Sequences of different lengths, one after another along axis 0 of `values`.")
      .def(
          "__init__",
          [](Ragged* self, handle values, handle row_splits) {
            new (self)
                Ragged(shared_values("Ragged", values), to_levels({"Ragged", "row_splits"}, row_splits));
          },
          parameter("values"), parameter("row_splits"),
          "`row_splits` is one vector of offsets, or a list of them with the outermost first.")
      .def_static(
          "from_lengths",
          [](handle values, handle lengths) {
            constexpr const char* kOp = "Ragged.from_lengths";
            return to_object(
                Ragged::from_lengths(shared_values(kOp, values), to_levels({kOp, "lengths"}, lengths)));
          },
          parameter("values"), parameter("lengths"), "Like the constructor, with lengths instead of offsets.")
      .def_static("from_padded", from_padded, parameter("padded"), parameter("lengths"),
                  parameter("batch_first") = true,
                  "The first `lengths[b]` steps of each sequence of [B, T, ...], or else of [T, B, ...].")
      .def("to_padded", to_padded, parameter("padding_value") = 0, parameter("batch_first") = true,
           "The outermost sequences as [B, longest, ...], or else as [longest, B, ...].")
      .def_prop_ro("values", [](const Ragged& self) { return to_object(self.values()); })
      .def_prop_ro("row_splits", &Ragged::row_splits, "A list of levels, the outermost first.")
      .def_prop_ro("lengths", &Ragged::lengths, "The number of rows in each outermost sequence.")
      .def("__len__", [](const Ragged& self) { return self.row_splits()[0].size() - 1; })
      .def("__repr__", describe_ragged);
}

void bind_selected_rows(nb::module_& module) {
  nb::class_<SelectedRows, Tensor>(module, "SelectedRows", nb::is_final(), nb::is_weak_referenceable(),
                                   "A tensor of `height` rows, of which row `rows[i]` holds `values[i]`.")
      .def(
          "__init__",
          [](SelectedRows* self, handle rows, handle values, handle height) {
            constexpr const char* kOp = "SelectedRows";
            new (self) SelectedRows(to_integers({kOp, "rows"}, rows), shared_values(kOp, values),
                                    to_integer({kOp, "height"}, height));
          },
          parameter("rows"), parameter("values"), parameter("height"),
          "Rows may come in any order; repeated ones add up, and absent ones are zero.")
      .def_prop_ro("rows", &SelectedRows::rows)
      .def_prop_ro("values", [](const SelectedRows& self) { return to_object(self.values()); })
      .def_prop_ro("height", &SelectedRows::height)
      .def("merge", merge, "The same value with ascending, distinct rows.")
      .def("to_dense", to_dense, "The [height, ...] tensor that this stands for.")
      .def("__repr__", describe_selected_rows);
}

}  // namespace

void bind_values(nb::module_& module) {
  bind_shared(module);
  bind_dense(module);
  bind_ragged(module);
  bind_selected_rows(module);
  bind_host_buffer(module);
  module.def("tensor", make_tensor, parameter("data"), optional("dtype"), optional("device"),
             parameter("requires_grad") = false,
             "A tensor that shares the memory of `data`, unless the dtype or device changes.\n\n"
             "Lists and numbers get the dtype that NumPy gives them. The result is not linked to any tape.");
  module.def(
      "empty",
      [](handle shape, handle dtype, handle device) {
        return make_shaped("empty", Tensor::empty, shape, dtype, device);
      },
      parameter("shape"), parameter("dtype") = "float32", parameter("device") = "cpu",
      "An uninitialised tensor. On 'meta' it has no memory, and operators only infer their results.");
  module.def(
      "zeros",
      [](handle shape, handle dtype, handle device) {
        return make_shaped("zeros", Tensor::zeros, shape, dtype, device);
      },
      parameter("shape"), parameter("dtype") = "float32", parameter("device") = "cpu", "A tensor of zeros.");
  module.def(
      "_as_item",
      [](handle item, std::size_t index) {
        if (item.is_none() || tensor_in(item) != nullptr) return nb::borrow(item);
        Call call("TensorArray");
        return to_object(call.input(call["items"][index], item));
      },
      parameter("item"), nb::arg("index"));
}

}  // namespace sternway::python
