#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "sternway/error.h"
#include "table.h"

namespace sternway::table {
namespace {

constexpr const char* kUsage =
    "usage: sternway_table [--device cuda:0] [--filter SUBSTRING] [--size small|medium|large] [--shard I/N]\n"
    "                      [--list]\n"
    "Sizes are cumulative, and shards count from 0.\n";

// What ctest takes for "skipped".
constexpr int kSkipped = 77;

struct Settings {
  Device device = kCpu;
  std::string filter;
  Size size = Size::medium;
  int shard = 0;
  int shards = 1;
  bool list = false;
};

Settings parse_settings(int count, char** arguments) {
  Settings settings;
  for (int i = 1; i < count; ++i) {
    const std::string flag = arguments[i];
    const std::string value = flag != "--list" && i + 1 < count ? arguments[++i] : "";
    if (flag == "--list") {
      settings.list = true;
    } else if (flag == "--device") {
      settings.device = parse_device(value);
    } else if (flag == "--filter" && !value.empty()) {
      settings.filter = value;
    } else if (flag == "--size" && (value == "small" || value == "medium" || value == "large")) {
      settings.size = value == "small" ? Size::small : value == "medium" ? Size::medium : Size::large;
    } else if (flag != "--shard" ||
               std::sscanf(value.c_str(), "%d/%d", &settings.shard, &settings.shards) != 2 ||
               settings.shard < 0 || settings.shard >= settings.shards) {
      throw std::invalid_argument(text("cannot understand '", flag, " ", value, "'\n", kUsage));
    }
  }
  return settings;
}

Table chosen_cases(const Settings& settings) {
  Table all;
  for (const auto add : {add_softmax_cases, add_frame_cases, add_concat_cases, add_cast_cases,
                         add_assign_cases, add_values_cases, add_ctc_cases, add_huge_cases}) {
    add(all);
  }
  // Size by size, so that the few slow cases are dealt to different shards.
  Table chosen;
  int matches = 0;
  for (const Size size : {Size::small, Size::medium, Size::large}) {
    for (const Case& entry : all) {
      if (entry.size != size || size > settings.size) continue;
      if (entry.name.find(settings.filter) == std::string::npos) continue;
      if (matches++ % settings.shards == settings.shard) chosen.push_back(entry);
    }
  }
  return chosen;
}

bool passes(const Case& entry, Device device) {
  Trial trial(entry.name, device);
  try {
    entry.body(trial);
  } catch (const std::exception& error) {
    trial.failures.push_back(text("threw: ", error.what()));
  }
  for (const std::string& failure : trial.failures) {
    std::printf("FAILED %s: %s\n", entry.name.c_str(), failure.c_str());
  }
  std::fflush(stdout);
  return trial.failures.empty();
}

/// Why this host cannot run the instruction set that STERNWAY_ISA asks for; empty if it can.
std::string instruction_set_obstacle() {
  if (std::getenv("STERNWAY_ISA") == nullptr) return "";
  try {
    instruction_set();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

int run(int count, char** arguments) {
  if (const std::string obstacle = instruction_set_obstacle(); !obstacle.empty()) {
    std::printf("skipped: %s\n", obstacle.c_str());
    return kSkipped;
  }
  const Settings settings = parse_settings(count, arguments);
  const Table cases = chosen_cases(settings);
  if (settings.list) {
    for (const Case& entry : cases) std::puts(entry.name.c_str());
    return cases.empty() ? 1 : 0;
  }
  std::printf(
      "%zu cases on %s\n", cases.size(),
      (settings.device == kCpu ? text("cpu, ", instruction_set()) : to_string(settings.device)).c_str());
  std::size_t passed = 0;
  for (const Case& entry : cases) passed += passes(entry, settings.device) ? 1 : 0;
  std::printf("%zu passed, %zu failed\n", passed, cases.size() - passed);
  return passed > 0 && passed == cases.size() ? 0 : 1;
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
