// Reads a call from XLA into sternway's own types.
#include "xla/call_frame.h"

#include <array>
#include <string>
#include <utility>

#include "base/check.h"

namespace sternway::xla {
namespace {

constexpr std::string_view kModule = "sternway.jax";

constexpr std::array<std::pair<ElementType, DType>, kAllDTypes.size()> kDTypes{{
    {ElementType::boolean, DType::boolean},
    {ElementType::int8, DType::int8},
    {ElementType::uint8, DType::uint8},
    {ElementType::int16, DType::int16},
    {ElementType::int32, DType::int32},
    {ElementType::int64, DType::int64},
    {ElementType::float16, DType::float16},
    {ElementType::bfloat16, DType::bfloat16},
    {ElementType::float32, DType::float32},
    {ElementType::float64, DType::float64},
    {ElementType::complex64, DType::complex64},
    {ElementType::complex128, DType::complex128},
    {ElementType::float8_e4m3fn, DType::float8_e4m3fn},
    {ElementType::float8_e5m2, DType::float8_e5m2},
}};

DType to_dtype(ElementType type) {
  for (const auto& [theirs, ours] : kDTypes) {
    if (theirs == type) return ours;
  }
  fail<TypeError>(kModule, "an array has XLA's element type ", static_cast<int>(type),
                  ", which sternway lacks");
}

template <class Struct>
const Struct& checked(const Struct& value, const char* name) {
  if (value.header.size < sizeof(Struct)) {
    fail<DeviceError>(kModule, "XLA's ", name, " has ", value.header.size, " bytes, but must have at least ",
                      sizeof(Struct), "; this jaxlib is not supported");
  }
  return value;
}

template <class T>
T ask(const CallFrame& frame, Status* (*function)(Query<T>*), const char* subject) {
  Query<T> query{.header = {sizeof(query)}, .context = frame.context, .answer = {}};
  if (Status* const error = function(&query)) {
    ErrorHandle handle{.header = {sizeof(handle)}, .error = error};
    frame.api->destroy_error(&handle);
    fail<DeviceError>(kModule, "XLA did not give its ", subject);
  }
  return query.answer;
}

std::string_view text_of(const String& string) { return {string.data, string.length}; }

template <class T>
const T& value_at(const Dictionary& dictionary, std::int64_t index) {
  return *static_cast<const T*>(dictionary.values[index]);
}

template <class T>
const T& find(const Dictionary& dictionary, std::string_view name, AttributeType type) {
  for (std::int64_t i = 0; i < dictionary.count; ++i) {
    if (text_of(*dictionary.names[i]) == name && dictionary.types[i] == type)
      return value_at<T>(dictionary, i);
  }
  fail(kModule, "the call lacks the attribute '", name, "'");
}

/// Takes the types that JAX makes of Python's bool, int, float and str, and arrays of int64.
AttributeValue to_value(const Dictionary& dictionary, std::int64_t index) {
  const AttributeType type = dictionary.types[index];
  if (type == AttributeType::string) return std::string(text_of(value_at<String>(dictionary, index)));
  if (type == AttributeType::scalar) {
    const auto& [element, value] = value_at<Scalar>(dictionary, index);
    if (element == ElementType::boolean) return *static_cast<const bool*>(value);
    if (element == ElementType::int64) return *static_cast<const std::int64_t*>(value);
    if (element == ElementType::float64) return *static_cast<const double*>(value);
  } else if (type == AttributeType::array) {
    const auto& [element, length, data] = value_at<Array>(dictionary, index);
    const auto* const first = static_cast<const std::int64_t*>(data);
    if (element == ElementType::int64) return std::vector(first, first + length);
  }
  fail<TypeError>(kModule, "the attribute '", text_of(*dictionary.names[index]),
                  "' must be a bool, an int64, a float64, a string or an array of int64");
}

}  // namespace

void check_interface(const CallFrame& frame) {
  if (const Version& version = frame.api->version; version.major != kMajorVersion) {
    fail<DeviceError>(kModule, "XLA's interface has version ", version.major, '.', version.minor,
                      ", but sternway was built for ", kMajorVersion, '.', kMinorVersion);
  }
  checked(*frame.api, "table of functions");
  checked(frame, "call frame");
}

bool describe_handler(const CallFrame& frame) {
  for (const Extension* link = frame.header.extensions; link != nullptr; link = link->next) {
    if (link->type != ExtensionType::metadata) continue;
    // Left blank if it is too short, which makes XLA refuse the handler.
    if (link->size < sizeof(MetadataExtension)) return true;
    Metadata& metadata = *reinterpret_cast<const MetadataExtension*>(link)->metadata;
    if (metadata.size < offsetof(Metadata, traits) + sizeof(metadata.traits)) return true;
    metadata.version = {.header = {sizeof(Version)}, .major = kMajorVersion, .minor = kMinorVersion};
    metadata.traits = 0;
    return true;
  }
  return false;
}

std::vector<Tensor> tensors_of(const Buffers& buffers, Device device, int batch_rank) {
  std::vector<Tensor> tensors;
  for (std::int64_t i = 0; i < buffers.count; ++i) {
    const Buffer& buffer = checked(*buffers.buffers[i], "buffer");
    if (buffer.rank < batch_rank) fail(kModule, "an array of rank ", buffer.rank, " has no batch axis");
    Dims shape{1};
    for (int axis = 0; axis < batch_rank; ++axis) shape[0] *= buffer.shape[axis];
    for (int axis = batch_rank; axis < buffer.rank; ++axis) shape.push_back(buffer.shape[axis]);
    tensors.push_back(Tensor::borrow({.buffer = buffer.data,
                                      .dtype = to_dtype(buffer.type),
                                      .device = device,
                                      .shape = shape,
                                      .strides = contiguous_strides(shape)}));
  }
  return tensors;
}

Context cuda_context(const CallFrame& frame) {
  return {.device = {Backend::cuda, ask(frame, frame.api->get_device_index, "device")},
          .stream = ask(frame, frame.api->get_stream, "stream")};
}

Request request_of(const CallFrame& frame) {
  const Dictionary& call = frame.attributes;
  const auto integer = [&](std::string_view name) {
    return *static_cast<const std::int64_t*>(find<Scalar>(call, name, AttributeType::scalar).value);
  };
  const Operator op = find_operator(text_of(find<String>(call, "operator", AttributeType::string)));
  const auto& given = find<Dictionary>(call, "attributes", AttributeType::dictionary);
  std::vector<NamedAttribute> values;
  for (std::int64_t i = 0; i < given.count; ++i) {
    values.push_back({.name = std::string(text_of(*given.names[i])), .value = to_value(given, i)});
  }
  return {.op = op,
          .attributes = op.attributes(values),
          .batch_rank = static_cast<int>(integer("batch_axes")),
          .may_raise = integer("manual_shards") == 1};
}

}  // namespace sternway::xla
