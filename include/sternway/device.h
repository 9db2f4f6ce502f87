#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sternway {

/// `meta` tensors have a shape, a dtype and a layout but no elements. An operator on them checks its
/// arguments and infers its results, and runs no kernel.
enum class Backend : std::uint8_t { cpu, meta, cuda };

struct Device {
  Backend backend = Backend::cpu;
  int index = 0;

  friend bool operator==(Device, Device) = default;
};

inline constexpr Device kCpu{};
inline constexpr Device kMeta{Backend::meta};

std::string_view name_of(Backend backend);

/// "cpu", "meta", "cuda:0"
std::string to_string(Device device);

/// The inverse of `to_string`; "cuda" is "cuda:0". Throws ValueError for an unknown name, and DeviceError,
/// with the reason, for a device that this machine or this build cannot offer.
Device parse_device(std::string_view name);

/// The devices that can run kernels here, the CPU first. The first call loads the CUDA driver if there is
/// one.
std::vector<Device> devices();

/// The vector instructions that the CPU kernels use: "baseline", "avx2", "avx512" or "neon". It is the best
/// that the processor has, unless the environment variable STERNWAY_ISA names another.
std::string_view instruction_set();

}  // namespace sternway
