#pragma once

// How much of the machine this process may use.
#include <cstdint>
#include <filesystem>

namespace sternway {

/// Where Linux shows the cgroups (v1 or v2) of a process. The limits of their ancestors count too.
struct CgroupFiles {
  std::filesystem::path membership = "/proc/self/cgroup";
  std::filesystem::path mounts = "/sys/fs/cgroup";
};

/// As many of the machine's `cores` as the tightest CPU quota allows, rounded up.
int cores_allowed(const CgroupFiles& files, int cores);

/// As many of the machine's bytes of `memory` and `swap`, together, as the tightest limits allow.
std::int64_t bytes_allowed(const CgroupFiles& files, std::int64_t memory, std::int64_t swap);

/// The cores that the affinity mask and the cgroup quota let this process use; at least 1.
int usable_cores();

/// The most bytes that this process could ever hold.
std::int64_t usable_memory();

}  // namespace sternway
