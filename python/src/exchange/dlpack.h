#pragma once

// The binary interface of DLPack 1.x, as far as we use it.
#include <array>
#include <cstdint>

#include "sternway/dtype.h"

namespace sternway::python::dlpack {

inline constexpr std::int32_t kHost = 1;
inline constexpr std::int32_t kCuda = 2;
inline constexpr std::int32_t kCudaPinnedHost = 3;
inline constexpr std::int32_t kExtension = 12;
inline constexpr std::int32_t kCudaManaged = 13;

inline constexpr std::uint64_t kReadOnly = 1;
inline constexpr std::uint64_t kCopied = 2;

/// Stream numbers with a meaning of their own.
inline constexpr std::int64_t kNoSynchronisation = -1;
inline constexpr std::int64_t kDefaultStream = 1;

struct ElementType {
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;

  friend bool operator==(ElementType, ElementType) = default;
};

/// The names of the first element codes, for errors.
inline constexpr std::array kCodeNames{"int", "uint", "float", "handle", "bfloat", "complex", "bool"};

constexpr ElementType element_type(DType dtype) {
  const auto bits = static_cast<std::uint8_t>(8 * size_of(dtype));
  switch (dtype) {
    case DType::int8:
    case DType::int16:
    case DType::int32:
    case DType::int64:
      return {0, bits, 1};
    case DType::uint8:
      return {1, bits, 1};
    case DType::float16:
    case DType::float32:
    case DType::float64:
      return {2, bits, 1};
    case DType::bfloat16:
      return {4, bits, 1};
    case DType::boolean:
      return {6, bits, 1};
    case DType::complex64:
    case DType::complex128:
      return {5, bits, 1};
    case DType::float8_e4m3fn:
      return {10, bits, 1};
    case DType::float8_e5m2:
      return {12, bits, 1};
  }
  return {};
}

struct Array {
  void* data;
  std::int32_t device_type;
  std::int32_t device_index;
  std::int32_t rank;
  ElementType type;
  std::int64_t* shape;
  /// In elements; null means row-major.
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Version {
  std::uint32_t major_number;
  std::uint32_t minor_number;
};

/// What a capsule held before version 1.
struct Unversioned {
  static constexpr const char* kCapsule = "dltensor";
  static constexpr const char* kUsedCapsule = "used_dltensor";

  Array array;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kCapsule = "dltensor_versioned";
  static constexpr const char* kUsedCapsule = "used_dltensor_versioned";

  Version version;
  void* context;
  void (*deleter)(Versioned*);
  std::uint64_t flags;
  Array array;
};

/// The C functions that an array type offers as `__dlpack_c_exchange_api__`. They order no streams, and on
/// failure return non-zero with a Python exception set.
struct ExchangeTable {
  static constexpr const char* kCapsule = "dlpack_exchange_api";

  Version version;
  const ExchangeTable* older;
  void (*allocate)();
  int (*from_object)(void* object, Versioned** result);
  void (*to_object)();
  void (*view_object)();
  int (*current_stream)(std::int32_t device_type, std::int32_t device_index, void** result);
};

}  // namespace sternway::python::dlpack
