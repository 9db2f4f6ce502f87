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

/// The dtype of `Compute`.
constexpr DType compute_dtype(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

/// Calls `body.template operator()<T>()` with the element type of a floating `dtype`.
template <class Body>
decltype(auto) with_floating_type(DType dtype, const Body& body) {
  if (dtype == DType::float32) return body.template operator()<float>();
  if (dtype == DType::float64) return body.template operator()<double>();
  if (dtype == DType::float16) return body.template operator()<Float16>();
  return body.template operator()<BFloat16>();
}

/// The same for any dtype.
template <class Body>
decltype(auto) with_element_type(DType dtype, const Body& body) {
  if (dtype == DType::boolean) return body.template operator()<bool>();
  if (dtype == DType::int8) return body.template operator()<std::int8_t>();
  if (dtype == DType::uint8) return body.template operator()<std::uint8_t>();
  if (dtype == DType::int16) return body.template operator()<std::int16_t>();
  if (dtype == DType::int32) return body.template operator()<std::int32_t>();
  if (dtype == DType::int64) return body.template operator()<std::int64_t>();
  return with_floating_type(dtype, body);
}

/// The same with the unsigned integer of `bytes` bytes, for kernels that only move elements.
template <class Body>
decltype(auto) with_word_type(std::int64_t bytes, const Body& body) {
  if (bytes == 1) return body.template operator()<std::uint8_t>();
  if (bytes == 2) return body.template operator()<std::uint16_t>();
  if (bytes == 4) return body.template operator()<std::uint32_t>();
  return body.template operator()<std::uint64_t>();
}

}  // namespace sternway
