#pragma once

// The part of XLA's foreign function interface that the handlers use, declared here so that building needs no
// JAX. tests/frameworks/programs/xla_layout.cpp compares it with jaxlib's header.
#include <cstddef>
#include <cstdint>

namespace sternway::xla {

inline constexpr int kMajorVersion = 0;
inline constexpr int kMinorVersion = 3;

enum class ExtensionType : int { metadata = 1 };
enum class ErrorCode : int { invalid_argument = 3, resource_exhausted = 8, internal = 13 };
enum class AttributeType : int { array = 1, dictionary = 2, scalar = 3, string = 4 };
enum class ElementType : int {
  boolean = 1,
  int8 = 2,
  int16 = 3,
  int32 = 4,
  int64 = 5,
  uint8 = 6,
  float16 = 10,
  float32 = 11,
  float64 = 12,
  complex64 = 15,
  bfloat16 = 16,
  complex128 = 18,
  float8_e5m2 = 19,
  float8_e4m3fn = 20,
};

struct Status;
struct ExecutionContext;

/// A link in a list of optional parts of a struct.
struct Extension {
  std::size_t size;
  ExtensionType type;
  Extension* next;
};

/// The start of most structs. A later version only appends fields, so `size` tells which ones are there.
struct Header {
  std::size_t size;
  Extension* extensions = nullptr;
};

struct Version {
  Header header;
  int major;
  int minor;
};

/// What a handler says about itself when it is registered.
struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

struct MetadataExtension {
  Extension base;
  Metadata* metadata;
};

/// Row-major, without gaps.
struct Buffer {
  Header header;
  ElementType type;
  void* data;
  std::int64_t rank;
  const std::int64_t* shape;
};

/// The operands or the results of a call.
struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Buffer* const* buffers;
};

struct String {
  const char* data;
  std::size_t length;
};

struct Scalar {
  ElementType type;
  const void* value;
};

struct Array {
  ElementType type;
  std::size_t length;
  const void* data;
};

/// Named attributes. Each value is an `Array`, a `Dictionary`, a `Scalar` or a `String`.
struct Dictionary {
  Header header;
  std::int64_t count;
  const AttributeType* types;
  const String* const* names;
  const void* const* values;
};

struct NewError {
  Header header;
  const char* message;
  ErrorCode code;
};

struct ErrorHandle {
  Header header;
  Status* error;
};

/// A question about the running program; XLA fills in `answer`.
template <class T>
struct Query {
  Header header;
  ExecutionContext* context;
  T answer;
};

/// XLA's table of functions. Those that return a `Status` give null on success.
struct Api {
  Header header;
  Version version;
  const void* internal;
  Status* (*create_error)(NewError*);
  const void* get_error_message;
  void (*destroy_error)(ErrorHandle*);
  const void* register_handler;
  Status* (*get_stream)(Query<void*>*);
  const void* unused[12];  // NOLINT(modernize-avoid-c-arrays)
  Status* (*get_device_index)(Query<std::int32_t>*);
};

/// The one argument of a handler.
struct CallFrame {
  Header header;
  const Api* api;
  ExecutionContext* context;
  int stage;
  Buffers operands;
  Buffers results;
  Dictionary attributes;
};

}  // namespace sternway::xla
