#pragma once

#include <filesystem>
#include <optional>

namespace sternway {

/// The tightest CPU quota, in whole cores, on `group` and its ancestors under `mount` (cgroup v1 or v2).
std::optional<int> cgroup_cores(const std::filesystem::path& mount, std::filesystem::path group);

/// The cores that the affinity mask and the cgroup quota let this process use; at least 1.
int usable_cores();

}  // namespace sternway
