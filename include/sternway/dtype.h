#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace sternway {

enum class DType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  float8_e4m3fn,
  float8_e5m2,
};

inline constexpr std::array kAllDTypes{
    DType::boolean,   DType::int8,       DType::uint8,         DType::int16,      DType::int32,
    DType::int64,     DType::float16,    DType::bfloat16,      DType::float32,    DType::float64,
    DType::complex64, DType::complex128, DType::float8_e4m3fn, DType::float8_e5m2};
/// The real dtypes that every operator computes with; `is_floating` is true of these alone.
inline constexpr std::array kFloatingDTypes{DType::float16, DType::bfloat16, DType::float32, DType::float64};
inline constexpr std::array kComplexDTypes{DType::complex64, DType::complex128};

/// Storage for the half and float8 types. They have no arithmetic; convert with `cast`.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

struct Float8E4M3 {
  std::uint8_t bits;
};
struct Float8E5M2 {
  std::uint8_t bits;
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
      return 1;
    case DType::int16:
    case DType::float16:
    case DType::bfloat16:
      return 2;
    case DType::int32:
    case DType::float32:
      return 4;
    case DType::int64:
    case DType::float64:
    case DType::complex64:
      return 8;
    case DType::complex128:
      return 16;
  }
  return 0;
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }
constexpr bool is_float8(DType dtype) { return dtype == DType::float8_e4m3fn || dtype == DType::float8_e5m2; }

/// Whether a tensor of this dtype can have a gradient: all but bool and the integers.
constexpr bool is_differentiable(DType dtype) {
  return is_floating(dtype) || is_complex(dtype) || is_float8(dtype);
}

/// NumPy's name: "bool", "float32", ...
std::string_view name_of(DType dtype);

/// The inverse of `name_of`; throws TypeError for any other name.
DType parse_dtype(std::string_view name);

/// The dtype whose elements are `T`. The complex ones hold `std::complex`.
template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<U, std::int8_t>) {
    return DType::int8;
  } else if constexpr (std::is_same_v<U, std::uint8_t>) {
    return DType::uint8;
  } else if constexpr (std::is_same_v<U, std::int16_t>) {
    return DType::int16;
  } else if constexpr (std::is_same_v<U, std::int32_t>) {
    return DType::int32;
  } else if constexpr (std::is_same_v<U, std::int64_t>) {
    return DType::int64;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::float16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::is_same_v<U, Float8E4M3>) {
    return DType::float8_e4m3fn;
  } else if constexpr (std::is_same_v<U, Float8E5M2>) {
    return DType::float8_e5m2;
  } else if constexpr (requires(U number) { number.imag(); }) {
    return dtype_of<typename U::value_type>() == DType::float32 ? DType::complex64 : DType::complex128;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::float32;
  } else {
    static_assert(std::is_same_v<U, double>, "no dtype has this element type");
    return DType::float64;
  }
}

}  // namespace sternway
