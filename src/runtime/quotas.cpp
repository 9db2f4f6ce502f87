#include "runtime/quotas.h"

#include <sched.h>
#ifdef __linux__
#include <sys/sysinfo.h>
#endif

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "base/portable.h"

namespace sternway {
namespace {

using Path = std::filesystem::path;

/// The folders of the groups that `controller` may limit this process through, ancestors included.
std::vector<Path> group_folders(const CgroupFiles& files, const std::string& controller) {
  std::vector<Path> folders;
  // Each line is "id:controllers:path"; v2 names no controllers, and v1 mounts each set under its name.
  std::ifstream lines(files.membership);
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos)
      continue;
    folders.push_back(files.mounts / controllers);
    for (const Path& name : Path(path).relative_path()) folders.push_back(folders.back() / name);
  }
  return folders;
}

/// No limit reads as "max" in v2, and as a huge number in v1.
void lower_to_limit(int64_t& bytes, const Path& file) {
  if (int64_t limit = 0; std::ifstream(file) >> limit && limit >= 0) bytes = std::min(bytes, limit);
}

}  // namespace

int cores_allowed(const CgroupFiles& files, int cores) {
  for (const Path& folder : group_folders(files, "cpu")) {
    // No quota reads as "max" in v2 and as -1 in v1.
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = static_cast<int>(std::min<int64_t>(cores, ceil_div(quota, period)));
  }
  return cores;
}

int64_t bytes_allowed(const CgroupFiles& files, int64_t memory, int64_t swap) {
  // v2 limits swap on its own, and v1 limits the sum.
  int64_t sum = INT64_MAX;
  for (const Path& folder : group_folders(files, "memory")) {
    lower_to_limit(memory, folder / "memory.max");
    lower_to_limit(swap, folder / "memory.swap.max");
    lower_to_limit(memory, folder / "memory.limit_in_bytes");
    lower_to_limit(sum, folder / "memory.memsw.limit_in_bytes");
  }
  return std::min(memory + swap, sum);
}

int usable_cores() {
  auto cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return std::max(cores_allowed({}, cores), 1);
}

int64_t usable_memory() {
#ifdef __linux__
  struct sysinfo machine {};
  if (sysinfo(&machine) == 0) {
    const int64_t unit = machine.mem_unit;
    return bytes_allowed({}, static_cast<int64_t>(machine.totalram) * unit,
                         static_cast<int64_t>(machine.totalswap) * unit);
  }
#endif
  return INT64_MAX;
}

}  // namespace sternway
