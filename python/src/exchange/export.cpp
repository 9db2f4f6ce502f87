#include "exchange/export.h"

#include "base/backends.h"
#include "blocks.h"
#include "call.h"
#include "exchange/dlpack.h"
#include "sternway/ops.h"

namespace sternway::python {
namespace {

/// The buffer protocol for a tensor. It is not on `sw.Tensor` itself, since `torch.asarray` takes any buffer
/// for flat memory of its default dtype.
struct HostBuffer {
  Tensor tensor;
  std::array<Py_ssize_t, kMaxRank> shape{};
  std::array<Py_ssize_t, kMaxRank> strides{};
};

/// The dtypes that NumPy lacks have no code, and go as integers.
const char* format_of(DType dtype) {
  static constexpr std::array kFormats{
      "?", "b", "B", "h", "i", sizeof(long) == 8 ? "l" : "q", "e", "h", "f", "d", "Zf", "Zd", "B", "B"};
  static_assert(kFormats.size() == kAllDTypes.size());
  return kFormats[static_cast<std::size_t>(dtype)];
}

int get_buffer(PyObject* object, Py_buffer* buffer, int flags) {
  auto& self = *nb::inst_ptr<HostBuffer>(object);
  if (!nb::inst_ready(object) || (flags & PyBUF_STRIDES) != PyBUF_STRIDES ||
      ((flags & PyBUF_WRITABLE) != 0 && !self.tensor.writable())) {
    buffer->obj = nullptr;
    PyErr_SetString(PyExc_BufferError, "the tensor cannot give that kind of buffer");
    return -1;
  }
  const View& view = self.tensor.view();
  const std::int64_t size = size_of(view.dtype);
  *buffer = {};
  // An empty tensor has no memory, but a buffer needs an address.
  buffer->buf = view.numel() == 0 ? static_cast<void*>(self.shape.data()) : view.data();
  buffer->obj = Py_NewRef(object);
  buffer->len = view.numel() * size;
  buffer->itemsize = size;
  buffer->readonly = self.tensor.writable() ? 0 : 1;
  buffer->ndim = view.rank();
  buffer->format = const_cast<char*>(format_of(view.dtype));
  buffer->shape = self.shape.data();
  buffer->strides = self.strides.data();
  return 0;
}

nb::object array_on(const Tensor& tensor) {
  HostBuffer buffer{tensor.detach()};
  const View& view = tensor.view();
  std::copy(view.shape.begin(), view.shape.end(), buffer.shape.begin());
  std::transform(view.strides.begin(), view.strides.end(), buffer.strides.begin(),
                 [&](std::int64_t stride) { return stride * size_of(view.dtype); });
  return numpy_attribute("asarray")(checked(PyMemoryView_FromObject(nb::cast(std::move(buffer)).ptr())));
}

Tensor on_host(const char* op, nb::handle tensor) {
  const Tensor* const own = tensor_in(tensor);
  if (own != nullptr && own->device() == kMeta) fail(op, "the tensor is on meta, so it has no elements");
  return own != nullptr && own->device() == kCpu ? *own : moved_to(op, tensor, kCpu);
}

template <class Managed>
struct Exported {
  Managed managed{};
  Tensor tensor;
  Dims shape;
  Dims strides;
};

std::pair<std::int32_t, std::int32_t> place_of(Device device) {
  if (device == kMeta) throw nb::buffer_error("__dlpack__: the tensor is on meta, so it has no elements");
  if (is_plugin(device.backend)) return {dlpack::kExtension, device.index};
  return {device == kCpu ? dlpack::kHost : dlpack::kCuda, device.index};
}

template <class Managed>
nb::object capsule_of(const Tensor& tensor, [[maybe_unused]] bool copied) {
  const View& view = tensor.view();
  auto exported = std::make_unique<Exported<Managed>>();
  exported->tensor = tensor.detach();
  exported->shape = view.shape;
  exported->strides = view.strides;
  Managed& managed = exported->managed;
  const auto [type, index] = place_of(view.device);
  managed.array = {
      view.data(),           type, index, view.rank(), dlpack::element_type(view.dtype), &exported->shape[0],
      &exported->strides[0], 0};
  managed.context = exported.get();
  // Any thread may call it: whatever a tensor holds of Python's is let go through `release_with_gil`.
  managed.deleter = [](Managed* self) { delete static_cast<Exported<Managed>*>(self->context); };
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    managed.version = {1, 0};
    managed.flags = (tensor.writable() ? 0 : dlpack::kReadOnly) | (copied ? dlpack::kCopied : 0);
  }
  nb::object capsule = checked(PyCapsule_New(&managed, Managed::kCapsule, [](PyObject* self) {
    if (PyCapsule_IsValid(self, Managed::kCapsule) == 0) return;  // a consumer took it
    auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kCapsule));
    const nb::error_scope pending_error;
    unused->deleter(unused);
  }));
  [[maybe_unused]] const auto* const owned_by_capsule = exported.release();
  return capsule;
}

Device requested_device(const Argument& argument, nb::handle dl_device, Device own) {
  if (dl_device.is_none()) return own;
  const auto place = to_integers(argument, dl_device);
  const auto [type, index] = place_of(own);
  if (place == std::vector<std::int64_t>{type, index}) return own;
  if (place == std::vector<std::int64_t>{dlpack::kHost, 0}) return kCpu;
  throw nb::buffer_error(
      join("__dlpack__: dl_device is ", text_of(dl_device), ", but must be the CPU or ", own).c_str());
}

}  // namespace

Tensor moved_to(const char* op, nb::handle tensor, Device device) {
  Call call(op);
  const Tensor source = call.input("self", tensor);
  call.use(device);
  if (source.device() != device && device != kMeta) call.wait_for_arguments();
  return call.run([&] { return source.to(device); });
}

nb::object to_numpy(const char* op, nb::handle tensor) {
  const Tensor host = on_host(op, tensor);
  prepare_to_share(host);
  if (!needs_ml_dtypes(host.dtype())) return array_on(host);
  const nb::object module = nb::steal(PyImport_ImportModule("ml_dtypes"));
  if (!module.is_valid()) {
    PyErr_Clear();
    fail<TypeError>(op, "the dtype is ", host.dtype(),
                    ", which NumPy lacks; install ml_dtypes, or cast to float32 first");
  }
  return array_on(host).attr("view")(module.attr(std::string(name_of(host.dtype())).c_str()));
}

nb::object to_readable_numpy(const char* op, nb::handle tensor) {
  const Tensor host = on_host(op, tensor);
  return array_on(needs_ml_dtypes(host.dtype()) ? cast(host.detach(), DType::float32) : host);
}

nb::object to_raw_numpy(nb::handle tensor) { return array_on(on_host("pickle", tensor)); }

nb::object to_dlpack(nb::handle tensor, nb::handle stream, nb::handle max_version, nb::handle dl_device,
                     nb::handle copy) {
  Call call("__dlpack__");
  Tensor source = call.input("self", tensor);
  place_of(source.device());  // refuses meta
  const Device target = requested_device(call["dl_device"], dl_device, source.device());
  if (is_plugin(target.backend)) {
    throw nb::buffer_error(join("__dlpack__: the tensor is on ", target,
                                ", whose buffers no other library can read; call .to('cpu') first")
                               .c_str());
  }
  const Dims version = max_version.is_none() ? Dims() : to_dims(call["max_version"], max_version);
  const bool versioned = !version.empty() && version[0] >= 1;
  const std::int64_t consumer =
      stream.is_none() ? dlpack::kDefaultStream : to_integer(call["stream"], stream);
  if (consumer < dlpack::kNoSynchronisation) {
    fail("__dlpack__", "stream is ", consumer, ", but must be a handle, or -1 for no synchronisation");
  }

  // A capsule from before version 1 cannot say that its memory is read-only.
  const bool must_copy = target != source.device() || (!versioned && !source.writable());
  const bool copied = copy.is_none() ? must_copy : to_flag(call["copy"], copy);
  if (must_copy && !copied) {
    throw nb::buffer_error(
        target != source.device()
            ? "__dlpack__: copy is False, but the tensor is on another device"
            : "__dlpack__: copy is False, but a read-only tensor needs max_version >= (1, 0)");
  }
  if (copied) {
    call.wait_for_arguments();
    source = call.run([&] { return target == source.device() ? assign(source) : source.to(target); });
  }
  if (on_accelerator(target)) {
    call.run([&] { prepare_to_share(source); });  // on the tensor's stream, for which the consumer waits
  } else {
    prepare_to_share(source);
  }
  if (consumer != dlpack::kNoSynchronisation)
    wait_stream(target, stream_numbered(consumer), stream_of(source));
  return versioned ? capsule_of<dlpack::Versioned>(source, copied)
                   : capsule_of<dlpack::Unversioned>(source, copied);
}

nb::tuple dlpack_device(const Tensor& tensor) {
  const auto [type, index] = place_of(tensor.device());
  return nb::make_tuple(type, index);
}

void bind_host_buffer(nb::module_& module) {
  static std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)}, {0, nullptr}}};
  const nb::class_<HostBuffer> type(module, "_HostBuffer", nb::type_slots(slots.data()), nb::is_final());
}

}  // namespace sternway::python
