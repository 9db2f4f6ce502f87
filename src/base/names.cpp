// The printed names of dtypes, devices, layouts and shapes.
#include "base/check.h"
#include "base/dispatch.h"
#include "sternway/version.h"

namespace sternway {

std::string_view version() { return STERNWAY_VERSION; }

std::string_view name_of(DType dtype) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"bool", "int8", "uint8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64",
       "complex64", "complex128", "float8_e4m3fn", "float8_e5m2"});
  static_assert(kNames.size() == kAllDTypes.size());
  const auto index = static_cast<std::size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "unknown";
}

void fail_unhandled(DType dtype) { fail<TypeError>("dtype", "this kernel does not handle ", dtype); }

void fail_unhandled_size(std::int64_t bytes) {
  fail<TypeError>("dtype", "this kernel does not handle elements of ", bytes, " bytes");
}

DType parse_dtype(std::string_view name) {
  std::string known;
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
    known += join(known.empty() ? "" : ", ", dtype);
  }
  fail<TypeError>("dtype", "'", name, "' is not one of ", known);
}

std::string_view name_of(Layout layout) {
  static constexpr std::array<std::string_view, 4> kNames{"dense", "ragged", "selected_rows", "any"};
  const auto index = static_cast<std::size_t>(layout);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string to_string(Device device) {
  if (device == kCpu || device == kMeta) return std::string(name_of(device.backend));
  return join(name_of(device.backend), ':', device.index);
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int i = 0; i < dims.size(); ++i) text += (i > 0 ? ", " : "") + std::to_string(dims[i]);
  return text + "]";
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) { return stream << to_string(dims); }
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }
std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }
std::ostream& operator<<(std::ostream& stream, Layout layout) { return stream << name_of(layout); }

}  // namespace sternway
