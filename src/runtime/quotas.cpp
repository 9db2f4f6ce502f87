#include "runtime/quotas.h"

#include <sched.h>
#ifdef __linux__
#include <sys/sysinfo.h>
#endif

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

#include "base/portable.h"

namespace sternway {
namespace {

std::optional<int> cores_in(const std::filesystem::path& folder) {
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

std::optional<int64_t> memory_in(const std::filesystem::path& folder) {
  int64_t bytes = 0;
  if (!(std::ifstream(folder / "memory.max") >> bytes))
    std::ifstream(folder / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

template <class Amount>
std::optional<Amount> tightest_of_ancestors(const std::filesystem::path& mount, std::filesystem::path group,
                                            std::optional<Amount> (*limit_in)(const std::filesystem::path&)) {
  std::optional<Amount> tightest;
  for (group = group.relative_path();; group = group.parent_path()) {
    if (const auto limit = limit_in(mount / group)) tightest = std::min(*limit, tightest.value_or(*limit));
    if (group.empty()) return tightest;
  }
}

template <class Amount, class Limit>
Amount within_own_cgroups(Amount amount, const Limit& limit_of) {
  // Each line is "id:controllers:path"; v2 names no controllers, and v1 mounts each set under its name.
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    amount = std::min(amount, limit_of("/sys/fs/cgroup/" + controllers, path).value_or(amount));
  }
  return amount;
}

}  // namespace

std::optional<int> cgroup_cores(const std::filesystem::path& mount, std::filesystem::path group) {
  return tightest_of_ancestors(mount, std::move(group), cores_in);
}

std::optional<int64_t> cgroup_memory(const std::filesystem::path& mount, std::filesystem::path group) {
  return tightest_of_ancestors(mount, std::move(group), memory_in);
}

int usable_cores() {
  auto cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::max(within_own_cgroups(cores, cgroup_cores), 1);
}

int64_t usable_memory() {
#ifdef __linux__
  struct sysinfo machine {};
  if (sysinfo(&machine) == 0) {
    const int64_t unit = machine.mem_unit;
    return within_own_cgroups(static_cast<int64_t>(machine.totalram) * unit, cgroup_memory) +
           static_cast<int64_t>(machine.totalswap) * unit;
  }
#endif
  return INT64_MAX;
}

}  // namespace sternway
