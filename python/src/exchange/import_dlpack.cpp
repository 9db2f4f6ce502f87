// Arrays with DLPack, and what PyTorch, Paddle, JAX and CuPy need besides.
#include "blocks.h"
#include "exchange/import.h"
#include "values.h"

namespace sternway::python {
namespace {

using dlpack::Unversioned;
using dlpack::Versioned;

/// An array that its producer has handed over.
struct Handover {
  const dlpack::Array* array;
  std::shared_ptr<void> owner;
  bool writable = true;
  /// The stream that the producer was told of.
  void* stream = nullptr;
};

template <class Managed>
std::shared_ptr<void> own(Managed* managed) {
  return share(managed, [](void* resource) {
    auto* const held = static_cast<Managed*>(resource);
    if (held->deleter != nullptr) held->deleter(held);
  });
}

Handover adopt(const ImportRequest& request, Versioned* managed) {
  const Argument& argument = request.argument;
  auto owner = own(managed);
  if (managed->version.major_number != 1) {
    fail<TypeError>(argument.op, argument, " uses DLPack ", managed->version.major_number,
                    ", but only version 1 is supported");
  }
  if (request.for_writing && (managed->flags & dlpack::kCopied) != 0) {
    fail(argument.op, argument, " gives only a copy of its elements, so it cannot be written");
  }
  return {&managed->array, std::move(owner), (managed->flags & dlpack::kReadOnly) == 0};
}

/// Renaming the capsule tells it that we will call the deleter.
template <class Managed>
Managed* take_from(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Managed::kCapsule) == 0) return nullptr;
  auto* const managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::kCapsule));
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedCapsule);
  return managed;
}

Handover open_capsule(const ImportRequest& request, nb::handle capsule) {
  if (auto* const managed = take_from<Versioned>(capsule)) return adopt(request, managed);
  if (auto* const managed = take_from<Unversioned>(capsule)) return {&managed->array, own(managed)};
  fail<TypeError>(request.argument.op, request.argument, ".__dlpack__() gave no unused DLPack capsule");
}

Device device_of(const Argument& argument, std::int32_t type, std::int32_t index) {
  if (type == dlpack::kHost || type == dlpack::kCudaPinnedHost) return kCpu;
  if (type == dlpack::kCuda || type == dlpack::kCudaManaged) return {Backend::cuda, index};
  fail<DeviceError>(argument.op, argument, " is on a device of DLPack type ", type,
                    ", but must be on the CPU or on CUDA");
}

DType dtype_of(const Argument& argument, dlpack::ElementType type) {
  for (const DType dtype : kAllDTypes) {
    if (dlpack::element_type(dtype) == type) return dtype;
  }
  // The later codes are all floating types of 8 bits or fewer.
  fail_dtype(argument, join(type.code < dlpack::kCodeNames.size() ? dlpack::kCodeNames[type.code] : "float",
                            int{type.bits}, type.lanes == 1 ? "" : join('x', type.lanes)));
}

Handover ask_by_protocol(const ImportRequest& request, nb::handle value, const Producer& producer) {
  void* stream = nullptr;
  nb::object number = nb::none();
  if (producer.library == Producer::cupy) {
    number = nb::int_(dlpack::kNoSynchronisation);  // the call orders itself after CuPy's current stream
  } else {
    const nb::object place = value.attr("__dlpack_device__")();
    const Argument& argument = request.argument;
    // Paddle before 3.3 gives None as the CPU's index.
    const nb::object index = place[1];
    const Device device =
        device_of(argument, to_int(argument, place[0]), index.is_none() ? 0 : to_int(argument, index));
    if (device != kCpu) {
      const Block* const block = block_for(device);
      stream = block != nullptr ? block->stream : request.stream;
      number = nb::int_(stream == nullptr ? dlpack::kDefaultStream : reinterpret_cast<std::intptr_t>(stream));
    }
  }
  const auto method = value.attr("__dlpack__");
  nb::object capsule;
  try {
    capsule = method(nb::arg("stream") = number, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = number.is_none() ? method() : method(nb::arg("stream") = number);  // before version 1
  }
  Handover handover = open_capsule(request, capsule);
  handover.stream = stream;
  return handover;
}

Handover ask(const ImportRequest& request, nb::handle value, const Producer& producer) {
  if (producer.table != nullptr) {
    Versioned* managed = nullptr;
    if (producer.table->from_object(value.ptr(), &managed) != 0) throw nb::python_error();
    return adopt(request, managed);
  }
  if (producer.library == Producer::torch) {
    // Written in C, whereas Tensor.__dlpack__ spends microseconds in Python.
    return open_capsule(request, producer.module.attr("_C").attr("_to_dlpack")(value));
  }
  return ask_by_protocol(request, value, producer);
}

/// Null if the library has no notion of one.
std::optional<void*> current_stream(const Argument& argument, const Producer& producer, Device device) {
  if (producer.table != nullptr) {
    void* stream = nullptr;
    if (producer.table->current_stream(dlpack::kCuda, device.index, &stream) != 0) throw nb::python_error();
    return stream_numbered(reinterpret_cast<std::intptr_t>(stream));
  }
  if (producer.library == Producer::torch) {
    const nb::object number = producer.module.attr("_C").attr("_cuda_getCurrentRawStream")(device.index);
    return stream_numbered(to_integer(argument, number));
  }
  if (producer.library == Producer::cupy) {
    const nb::object owner = producer.module.attr("cuda").attr("get_current_stream")(device.index);
    void* const stream = stream_numbered(to_integer(argument, owner.attr("ptr")));
    retain_stream(stream, owner);
    return stream;
  }
  return std::nullopt;
}

bool is_true(const nb::object& flag) { return flag.ptr() == Py_True; }

/// `value` without what DLPack cannot express: a place in the framework's graph, and a pending negation.
nb::object plain_array(const ImportRequest& request, nb::handle value, const Producer& producer) {
  static PyObject* const requires_grad_name = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_neg_name = PyUnicode_InternFromString("is_neg");
  const Argument& argument = request.argument;
  const bool torch = producer.library == Producer::torch;
  nb::object plain = nb::borrow(value);
  if (!torch && producer.library != Producer::paddle) return plain;

  if (torch ? is_true(checked(PyObject_GetAttr(value.ptr(), requires_grad_name)))
            : !is_true(value.attr("stop_gradient"))) {
    if (is_true(producer.module.attr("is_grad_enabled")())) {
      fail(argument.op, argument,
           " requires a gradient, which this call would lose; pass its detach(), or use ",
           torch ? "sternway.torch" : "sternway.paddle");
    }
    if (!torch) plain = value.attr("detach")();
  }
  if (torch && is_true(value.attr(is_neg_name)())) {
    if (request.for_writing) {
      fail(argument.op, argument,
           " is a lazily negated view, so it cannot be written; pass its resolve_neg()");
    }
    plain = value.attr("resolve_neg")();
  }
  return plain;
}

}  // namespace

Imported import_dlpack(const ImportRequest& request, nb::handle value, const Producer& producer) {
  const Argument& argument = request.argument;
  Handover handover = ask(request, plain_array(request, value, producer), producer);
  // DLPack cannot express a pending conjugation either. Only a complex tensor is worth asking.
  if (handover.array->type.code == dlpack::element_type(DType::complex64).code &&
      producer.library == Producer::torch && is_true(value.attr("is_conj")())) {
    if (request.for_writing)
      fail(argument.op, argument,
           " is a lazily conjugated view, so it cannot be written; pass its resolve_conj()");
    return import_dlpack(request, value.attr("resolve_conj")(), producer);
  }
  const dlpack::Array& array = *handover.array;
  check_rank(argument, array.rank);
  View view{.buffer = array.data,
            .offset = static_cast<std::int64_t>(array.byte_offset),
            .dtype = dtype_of(argument, array.type),
            .device = device_of(argument, array.device_type, array.device_index),
            .shape = Dims({array.shape, static_cast<std::size_t>(array.rank)})};
  view.strides = contiguous_strides(view.shape);
  for (int axis = 0; axis < array.rank; ++axis) {
    // An axis with one element may have any stride.
    const bool given = array.strides != nullptr && view.shape[axis] > 1;
    view.strides[axis] =
        checked_size(argument.op, given ? array.strides[axis] : view.strides[axis], size_of(view.dtype));
  }

  // JAX's arrays are immutable, but its capsules have no flag to say so.
  const bool writable = handover.writable && producer.library != Producer::jax;
  Imported imported;
  try {
    imported.tensor = borrow_bytes(request, view, std::move(handover.owner), writable);
  } catch (const DeviceError& error) {
    fail<DeviceError>(argument.op, argument, " is on ", view.device, ", but ", error.what());
  }
  if (view.device != kCpu) {
    const auto current = current_stream(argument, producer, view.device);
    imported.on_current_stream = current.has_value();
    stream_of(imported.tensor) = current.value_or(handover.stream);
  }
  return imported;
}

}  // namespace sternway::python
