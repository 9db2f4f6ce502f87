#pragma once

// How much of the machine this process may use.
#include <cstdint>
#include <filesystem>
#include <optional>

namespace sternway {

/// The tightest CPU quota, in whole cores, on `group` and its ancestors under `mount` (cgroup v1 or v2).
std::optional<int> cgroup_cores(const std::filesystem::path& mount, std::filesystem::path group);

/// Likewise the tightest memory limit, in bytes.
std::optional<std::int64_t> cgroup_memory(const std::filesystem::path& mount, std::filesystem::path group);

/// The cores that the affinity mask and the cgroup quota let this process use; at least 1.
int usable_cores();

/// The most bytes that this process could ever hold: memory, or the cgroup's limit, plus swap.
std::int64_t usable_memory();

}  // namespace sternway
