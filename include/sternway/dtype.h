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
};

inline constexpr std::array kAllDTypes{DType::boolean, DType::int8,   DType::uint8,   DType::int16,
                                       DType::int32,   DType::int64,  DType::float16, DType::bfloat16,
                                       DType::float32, DType::float64};
inline constexpr std::array kFloatingDTypes{DType::float16, DType::bfloat16, DType::float32, DType::float64};

/// Storage for the two half types. They have no arithmetic; convert with `cast`.
struct Float16 {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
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
      return 8;
  }
  return 0;
}

constexpr bool is_floating(DType dtype) {
  switch (dtype) {
    case DType::float16:
    case DType::bfloat16:
    case DType::float32:
    case DType::float64:
      return true;
    case DType::boolean:
    case DType::int8:
    case DType::uint8:
    case DType::int16:
    case DType::int32:
    case DType::int64:
      break;
  }
  return false;
}

/// NumPy's name: "bool", "float32", ...
std::string_view name_of(DType dtype);

/// The inverse of `name_of`; throws TypeError for any other name.
DType parse_dtype(std::string_view name);

/// The dtype whose elements are `T`.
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
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::float32;
  } else {
    static_assert(std::is_same_v<U, double>, "no dtype has this element type");
    return DType::float64;
  }
}

}  // namespace sternway
