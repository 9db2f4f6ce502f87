#pragma once

// Other libraries' arrays as tensors, without a copy.
#include "arguments.h"
#include "exchange/dlpack.h"

namespace sternway::python {

struct ImportRequest {
  Argument argument;
  /// The array is an `out`, so a copy will not do.
  bool for_writing = false;
  /// The stream that the call has so far, for an array that must be told where it will be used.
  void* stream = nullptr;
};

struct Imported {
  /// On an accelerator, `stream_of` it is the stream on which its elements are ready.
  Tensor tensor;
  /// That is the current stream of the array's framework.
  bool on_current_stream = false;
};

/// Anything with DLPack, the buffer protocol or `__array__`, and Python numbers and lists of them.
Imported import_array(const ImportRequest& request, nb::handle value);

/// Whether `value` is a number or a list, which has no dtype or device of its own.
bool is_python_data(nb::handle value);

/// What is known about a type of array.
struct Producer {
  enum Library : std::uint8_t { other, numpy, torch, paddle, jax, cupy };

  Library library = other;
  /// The library's module, unless it is `other`.
  nb::handle module{};
  const dlpack::ExchangeTable* table = nullptr;
  bool has_dlpack = false;
  /// False for NumPy's dates and durations, whose buffers would pass for eight uint8.
  bool has_buffer = false;
  bool has_numpy_fields = false;
};

/// Whether `type` is NumPy's own array class, in a version whose layout we know.
bool has_numpy_fields(nb::handle type, const Producer& producer);

/// Undefined unless the array is row-major, aligned and of one of NumPy's own dtypes in native byte order.
Tensor import_numpy_fields(nb::handle value);

/// Undefined if `value` refuses to give a buffer.
Tensor import_buffer(const ImportRequest& request, nb::handle value, const Producer& producer);

Imported import_dlpack(const ImportRequest& request, nb::handle value, const Producer& producer);

/// Shares the memory of `view`, whose strides are in bytes. Host elements that are misaligned or `swapped` in
/// byte order are copied.
Tensor borrow_bytes(const ImportRequest& request, View view, std::shared_ptr<void> owner, bool writable,
                    bool swapped = false);

void check_rank(const Argument& argument, int rank);

}  // namespace sternway::python
