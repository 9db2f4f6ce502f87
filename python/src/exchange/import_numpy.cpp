// The common NumPy array, read from its own fields. Through the buffer protocol it costs as much as a small
// kernel, since NumPy formats and compares a description of the array for every export.
#include "exchange/import.h"
#include "tensor/tensor_data.h"

namespace sternway::python {
namespace {

// The leading fields of a dtype and of an array, which are part of the binary interface of NumPy 1 and 2.
struct DTypeFields {
  PyObject object;
  PyTypeObject* scalar_type;
  char kind;
  char code;
  char byte_order;
  char unused;
  int number;
};

struct ArrayFields {
  PyObject object;
  void* data;
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  PyObject* base;
  const DTypeFields* dtype;
  unsigned flags;
};

constexpr unsigned kRowMajor = 1;
constexpr unsigned kWritable = 0x400;
/// On the results of `broadcast_arrays`, which the buffer protocol gives as read-only.
constexpr unsigned kWarnsOnWrite = 1U << 31;

std::optional<DType> native_dtype(const DTypeFields& dtype) {
  if (dtype.byte_order != '=' && dtype.byte_order != '|') return std::nullopt;
  switch (dtype.number) {
    case 0:
      return DType::boolean;
    case 1:
      return DType::int8;
    case 2:
      return DType::uint8;
    case 3:
      return DType::int16;
    case 5:
      return DType::int32;
    case 7:
      return sizeof(long) == 8 ? DType::int64 : DType::int32;
    case 11:
      return DType::float32;
    case 12:
      return DType::float64;
    case 14:
      return DType::complex64;
    case 15:
      return DType::complex128;
    case 23:
      return DType::float16;
    default:
      return std::nullopt;
  }
}

/// Holds the array itself, which spares the allocation of an `owner`.
class ArrayStorage : public detail::Storage {
 public:
  explicit ArrayStorage(nb::handle array) : array_(array.inc_ref().ptr()) {}
  ArrayStorage(const ArrayStorage&) = delete;
  ArrayStorage& operator=(const ArrayStorage&) = delete;
  ~ArrayStorage() { release_with_gil(drop_reference, array_); }

 private:
  PyObject* array_;
};

}  // namespace

bool has_numpy_fields(nb::handle type, const Producer& producer) {
  if (producer.library != Producer::numpy || !type.is(producer.module.attr("ndarray"))) return false;
  const std::string version = text_of(producer.module.attr("__version__"));
  return version.starts_with("1.") || version.starts_with("2.");
}

Tensor import_numpy_fields(nb::handle value) {
  const auto& array = *reinterpret_cast<const ArrayFields*>(value.ptr());
  const std::optional<DType> dtype = native_dtype(*array.dtype);
  if (!dtype || (array.flags & kRowMajor) == 0 || array.rank > kMaxRank) return {};
  const auto alignment = static_cast<std::uintptr_t>(size_of(*dtype));
  if ((reinterpret_cast<std::uintptr_t>(array.data) & (alignment - 1)) != 0) return {};

  // NumPy has checked the size, which is all that `Tensor::borrow` would have left to do.
  auto data = std::make_shared<detail::TensorData>();
  View& view = data->view;
  view.buffer = array.data;
  view.dtype = *dtype;
  for (int axis = 0; axis < array.rank; ++axis) view.shape.push_back(array.shape[axis]);
  view.strides = contiguous_strides(view.shape);
  data->storage = std::make_shared<ArrayStorage>(value);
  data->storage->writable = (array.flags & (kWritable | kWarnsOnWrite)) == kWritable;
  return detail::TensorAccess::make(std::move(data));
}

}  // namespace sternway::python
