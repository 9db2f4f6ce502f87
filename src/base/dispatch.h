#pragma once

#include <cstdint>
#include <type_traits>

#include "sternway/dtype.h"

namespace sternway {

/// The type that arithmetic on floating `T` is done in.
template <class T>
using Compute = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
inline constexpr bool kIsFloat8 = std::is_same_v<T, Float8E4M3> || std::is_same_v<T, Float8E5M2>;

/// A complex element as kernels hold it. `std::complex` does not compile for a GPU.
template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  using Part = Real;

  Real real;
  Real imag;
};

template <class T>
inline constexpr bool kIsComplex = std::is_same_v<T, Complex<float>> || std::is_same_v<T, Complex<double>>;

// A switch on a dtype names every one and has no default, so that the compiler points to each place that a
// new dtype must reach.

/// For a dtype, or a size of element, that reaches code which is not written for it.
[[noreturn]] void fail_unhandled(DType dtype);
[[noreturn]] void fail_unhandled_size(std::int64_t bytes);

/// The dtype of `Compute`; float32 for one that is not floating.
constexpr DType compute_dtype(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

/// The dtype of each of a complex dtype's two parts.
constexpr DType part_dtype(DType complex) {
  return complex == DType::complex64 ? DType::float32 : DType::float64;
}

constexpr bool is_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::int64; }

/// The place of `dtype` in `kFloatingDTypes`, for tables that follow that order.
constexpr std::size_t floating_index(DType dtype) {
  for (std::size_t i = 0; i < kFloatingDTypes.size(); ++i) {
    if (kFloatingDTypes[i] == dtype) return i;
  }
  fail_unhandled(dtype);
}

/// Calls `body.template operator()<T>()` with the element type of a floating `dtype`.
template <class Body>
decltype(auto) with_floating_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::float16:
      return body.template operator()<Float16>();
    case DType::bfloat16:
      return body.template operator()<BFloat16>();
    case DType::float32:
      return body.template operator()<float>();
    case DType::float64:
      return body.template operator()<double>();
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
    case DType::int16:
    case DType::int32:
    case DType::int64:
    case DType::complex64:
    case DType::complex128:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
      break;
  }
  fail_unhandled(dtype);
}

/// The same for any dtype.
template <class Body>
decltype(auto) with_element_type(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::boolean:
      return body.template operator()<bool>();
    case DType::int8:
      return body.template operator()<std::int8_t>();
    case DType::uint8:
      return body.template operator()<std::uint8_t>();
    case DType::int16:
      return body.template operator()<std::int16_t>();
    case DType::int32:
      return body.template operator()<std::int32_t>();
    case DType::int64:
      return body.template operator()<std::int64_t>();
    case DType::float16:
    case DType::bfloat16:
    case DType::float32:
    case DType::float64:
      return with_floating_type(dtype, body);
    case DType::complex64:
      return body.template operator()<Complex<float>>();
    case DType::complex128:
      return body.template operator()<Complex<double>>();
    case DType::float8_e4m3fn:
      return body.template operator()<Float8E4M3>();
    case DType::float8_e5m2:
      return body.template operator()<Float8E5M2>();
  }
  fail_unhandled(dtype);
}

/// The same with the unsigned integer of `bytes` bytes, at most 8, for kernels that only move elements.
template <class Body>
decltype(auto) with_word_type(std::int64_t bytes, const Body& body) {
  if (bytes == 1) return body.template operator()<std::uint8_t>();
  if (bytes == 2) return body.template operator()<std::uint16_t>();
  if (bytes == 4) return body.template operator()<std::uint32_t>();
  if (bytes == 8) return body.template operator()<std::uint64_t>();
  fail_unhandled_size(bytes);
}

}  // namespace sternway
