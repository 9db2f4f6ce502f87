#include "runtime/profiler.h"

#include <algorithm>
#include <chrono>

#include "sternway/profile.h"

namespace sternway {
namespace {

thread_local std::vector<OperatorTime>* active_times = nullptr;

}  // namespace

Profile::Profile() : outer_(active_times) { active_times = &times_; }

Profile::~Profile() { active_times = outer_; }

std::vector<OperatorTime> Profile::times() const {
  auto sorted = times_;
  std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.seconds > b.seconds; });
  return sorted;
}

void run_profiled(std::string_view op, Kernel kernel, const KernelCall& call) {
  auto* const times = active_times;
  if (times == nullptr) return kernel(call);

  const auto start = std::chrono::steady_clock::now();
  kernel(call);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  auto found = std::find_if(times->begin(), times->end(), [op](const auto& time) { return time.op == op; });
  OperatorTime& time = found != times->end() ? *found : times->emplace_back(OperatorTime{std::string(op)});
  ++time.calls;
  time.seconds += elapsed.count();
}

}  // namespace sternway
