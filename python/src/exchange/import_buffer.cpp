// Arrays with the buffer protocol, and host memory that needs repair.
#include <bit>
#include <cstring>

#include "exchange/import.h"

namespace sternway::python {
namespace {

struct Buffer {
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (view != nullptr) release_with_gil(release, view);
  }

  static void release(void* resource) {
    const std::unique_ptr<Py_buffer> held(static_cast<Py_buffer*>(resource));
    PyBuffer_Release(held.get());
  }

  bool acquire(nb::handle value, int flags) {
    auto fresh = std::make_unique<Py_buffer>();
    if (PyObject_GetBuffer(value.ptr(), fresh.get(), flags) != 0) {
      PyErr_Clear();
      return false;
    }
    view = fresh.release();
    return true;
  }

  Py_buffer* view = nullptr;
};

struct Format {
  DType dtype;
  bool swapped;
};

Format parse_format(const Argument& argument, nb::handle value, const Py_buffer& buffer) {
  const std::string_view whole = buffer.format == nullptr ? "B" : buffer.format;
  std::string_view code = whole;
  bool swapped = false;
  if (code.size() >= 2 && std::strchr("@=<>!^", code[0]) != nullptr) {
    swapped = std::endian::native == std::endian::little ? code[0] == '>' || code[0] == '!' : code[0] == '<';
    code.remove_prefix(1);
  }
  if (code == "Zf" || code == "Zd") code = "F";  // the size tells them apart
  const auto dtype = code.size() == 1 ? dtype_of_code(code[0], buffer.itemsize) : std::nullopt;
  if (!dtype) {
    fail_dtype(argument, nb::hasattr(value, "dtype") ? text_of(value.attr("dtype")) : join("'", whole, "'"));
  }
  return {*dtype, swapped};
}

/// A contiguous copy of `source`, whose strides are in bytes.
Tensor repaired(const View& source, bool swapped) {
  Tensor copy = Tensor::empty(source.shape, source.dtype);
  const std::int64_t size = size_of(source.dtype);
  const std::int64_t part = is_complex(source.dtype) ? size / 2 : size;
  std::byte* target = copy.view().data();
  std::array<std::int64_t, kMaxRank> indices{};
  std::int64_t offset = 0;
  for (std::int64_t left = source.numel(); left > 0; --left, target += size) {
    std::copy_n(source.data() + offset, size, target);
    for (std::int64_t at = 0; swapped && at < size; at += part) std::reverse(target + at, target + at + part);
    for (int axis = source.rank() - 1; axis >= 0; --axis) {
      std::int64_t& index = indices[static_cast<std::size_t>(axis)];
      offset += source.strides[axis];
      if (++index < source.shape[axis]) break;
      offset -= source.strides[axis] * index;
      index = 0;
    }
  }
  return copy;
}

}  // namespace

Tensor borrow_bytes(const ImportRequest& request, View view, std::shared_ptr<void> owner, bool writable,
                    bool swapped) {
  const Argument& argument = request.argument;
  const auto size = static_cast<std::uint64_t>(size_of(view.dtype));
  std::uint64_t all_steps = reinterpret_cast<std::uintptr_t>(view.data());
  bool empty = false;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) all_steps |= static_cast<std::uint64_t>(view.strides[axis]);
    empty = empty || view.shape[axis] == 0;
  }
  if (!empty && view.buffer == nullptr) {
    fail(argument.op, argument, " has shape ", view.shape, ", but no memory");
  }
  if (!empty && (swapped || (all_steps & (size - 1)) != 0)) {
    if (!request.for_writing && view.device == kCpu) return repaired(view, swapped);
    fail(argument.op, argument, swapped ? " is byte-swapped" : " is misaligned", ", but its ", view.dtype,
         " elements must be in native byte order and aligned to ", size, " bytes");
  }
  for (int axis = 0; axis < view.rank(); ++axis) view.strides[axis] >>= std::countr_zero(size);
  return Tensor::borrow(view, std::move(owner), writable);
}

Tensor import_buffer(const ImportRequest& request, nb::handle value, const Producer& producer) {
  auto owner = std::make_shared<Buffer>();
  Format format{};
  if (owner->acquire(value, PyBUF_RECORDS_RO)) {
    format = parse_format(request.argument, value, *owner->view);
  } else if (producer.library == Producer::numpy) {
    // The protocol has no code for the dtypes of ml_dtypes, so NumPy gives the buffer only without a format.
    const nb::object dtype = value.attr("dtype");
    const auto named = find_dtype(text_of(dtype.attr("type").attr("__name__")));
    if (!named || !needs_ml_dtypes(*named) || !owner->acquire(value, PyBUF_STRIDES)) {
      fail_dtype(request.argument, text_of(dtype));
    }
    format = {*named, !nb::cast<bool>(dtype.attr("isnative"))};
  } else {
    return {};
  }

  const Py_buffer& buffer = *owner->view;
  check_rank(request.argument, buffer.ndim);
  View view{.buffer = buffer.buf, .dtype = format.dtype};
  for (int axis = 0; axis < buffer.ndim; ++axis) view.shape.push_back(buffer.shape[axis]);
  // ctypes leaves the strides out.
  view.strides = contiguous_strides(view.shape);
  for (int axis = 0; axis < buffer.ndim; ++axis) {
    view.strides[axis] =
        buffer.strides != nullptr ? buffer.strides[axis] : view.strides[axis] * buffer.itemsize;
  }
  return borrow_bytes(request, view, std::move(owner), buffer.readonly == 0, format.swapped);
}

}  // namespace sternway::python
