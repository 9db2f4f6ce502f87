#include "runtime/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "base/portable.h"

namespace sternway {
namespace {

std::optional<int> quota_in(const std::filesystem::path& folder) {
  // No quota reads as "max" in v2 and as -1 in v1.
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), 1 << 20));
}

}  // namespace

std::optional<int> cgroup_cores(const std::filesystem::path& mount, std::filesystem::path group) {
  std::optional<int> tightest;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (const auto cores = quota_in(mount / group)) tightest = std::min(*cores, tightest.value_or(*cores));
    if (group.empty()) return tightest;
  }
}

int usable_cores() {
  auto cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
  // Each line is "id:controllers:path"; v2 names no controllers, and v1 mounts each set under its name.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    cores = std::min(cores, cgroup_cores("/sys/fs/cgroup/" + controllers, path).value_or(cores));
  }
#endif
  return std::max(cores, 1);
}

}  // namespace sternway
