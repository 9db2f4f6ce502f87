#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "matrix.h"
#include "skipping.h"
#include "sternway/plugin_host.h"
#include "table.h"

namespace sternway::table {
namespace {

constexpr const char* kUsage =
    "usage: sternway_table [--plugin PATH [--complete]] [--device cuda:0] [--filter SUBSTRING]...\n"
    "                      [--size small|medium|large] [--shard I/N] [--list]\n"
    "Sizes are cumulative, and shards count from 0. With --plugin the device is by default the plug-in's\n"
    "first, a support matrix is printed, and a missing kernel is no failure unless --complete is given.\n"
    "Even then the transducer losses and CTC's Hessian may be missing.\n";

struct Settings {
  Device device = kCpu;
  std::vector<std::string> filters;
  Size size = Size::medium;
  int shard = 0;
  int shards = 1;
  bool list = false;
  bool plugin = false;
  bool complete = false;
};

Settings parse_settings(int count, char** arguments) {
  Settings settings;
  std::string device;
  for (int i = 1; i < count; ++i) {
    const std::string flag = arguments[i];
    const std::string value = flag != "--list" && flag != "--complete" && i + 1 < count ? arguments[++i] : "";
    if (flag == "--list") {
      settings.list = true;
    } else if (flag == "--complete") {
      settings.complete = true;
    } else if (flag == "--plugin" && !value.empty()) {
      settings.plugin = true;
      settings.device = load_plugin(value).front();
    } else if (flag == "--device" && !value.empty()) {
      device = value;
    } else if (flag == "--filter" && !value.empty()) {
      settings.filters.push_back(value);
    } else if (flag == "--size" && (value == "small" || value == "medium" || value == "large")) {
      settings.size = value == "small" ? Size::small : value == "medium" ? Size::medium : Size::large;
    } else if (flag != "--shard" ||
               std::sscanf(value.c_str(), "%d/%d", &settings.shard, &settings.shards) != 2 ||
               settings.shard < 0 || settings.shard >= settings.shards) {
      throw std::invalid_argument(text("cannot understand '", flag, " ", value, "'\n", kUsage));
    }
  }
  if (!device.empty()) settings.device = parse_device(device);
  return settings;
}

Table chosen_cases(const Settings& settings) {
  Table all;
  for (const auto add : {add_softmax_cases, add_frame_cases, add_concat_cases, add_cast_cases,
                         add_assign_cases, add_values_cases, add_ctc_cases, add_transducer_cases,
                         add_complex_cases, add_second_derivative_cases, add_huge_cases}) {
    add(all);
  }
  // Size by size, so that the few slow cases are dealt to different shards.
  Table chosen;
  int matches = 0;
  for (const Size size : {Size::small, Size::medium, Size::large}) {
    for (const Case& entry : all) {
      if (entry.size != size || size > settings.size) continue;
      const auto selects = [&](const std::string& part) {
        return entry.name.find(part) != std::string::npos;
      };
      if (!settings.filters.empty() && std::ranges::none_of(settings.filters, selects)) continue;
      if (matches++ % settings.shards == settings.shard) chosen.push_back(entry);
    }
  }
  return chosen;
}

enum class Verdict : std::uint8_t { passed, missing, failed };

Verdict judge(const Case& entry, const Settings& settings, SupportMatrix& matrix) {
  Trial trial(entry.name, settings.device);
  std::string thrown;
  bool lacks_kernel = false;
  try {
    entry.body(trial);
  } catch (const std::exception& error) {
    thrown = error.what();
    lacks_kernel = is_lack_of_kernel(error);
  }
  matrix.record(trial, thrown, lacks_kernel);
  const bool excused = lacks_kernel && settings.plugin && (!settings.complete || entry.is_optional);
  if (!thrown.empty() && !excused) trial.failures.push_back("threw: " + thrown);
  for (const std::string& failure : trial.failures) {
    std::printf("FAILED %s: %s\n", entry.name.c_str(), failure.c_str());
  }
  std::fflush(stdout);
  return !trial.failures.empty() ? Verdict::failed : excused ? Verdict::missing : Verdict::passed;
}

/// glibc would hand each large array back to the kernel, and fault its pages in again for the next.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

int run(int count, char** arguments) {
  if (skips_instruction_set()) return kSkipped;
  const Settings settings = parse_settings(count, arguments);
  const Table cases = chosen_cases(settings);
  if (settings.list) {
    for (const Case& entry : cases) std::puts(entry.name.c_str());
    return cases.empty() ? 1 : 0;
  }
  std::printf(
      "%zu cases on %s\n", cases.size(),
      (settings.device == kCpu ? text("cpu, ", instruction_set()) : to_string(settings.device)).c_str());
  set_cpu_fallback(false);  // or the CPU would pass the cases for a plug-in
  keep_freed_memory();
  SupportMatrix matrix;
  std::map<Verdict, std::size_t> counts;
  for (const Case& entry : cases) ++counts[judge(entry, settings, matrix)];
  if (settings.plugin) matrix.print(settings.device);
  std::printf("%zu passed, %zu failed", counts[Verdict::passed], counts[Verdict::failed]);
  if (settings.plugin) std::printf(", %zu need a missing kernel", counts[Verdict::missing]);
  std::puts("");
  return counts[Verdict::passed] > 0 && counts[Verdict::failed] == 0 ? 0 : 1;
}

}  // namespace
}  // namespace sternway::table

int main(int count, char** arguments) {
  try {
    return sternway::table::run(count, arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sternway_table: %s\n", error.what());
    return 2;
  }
}
