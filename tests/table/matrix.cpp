#include "matrix.h"

#include <cstdio>

#include "sternway/operator.h"
#include "sternway/plugin_host.h"

namespace sternway::table {

bool is_lack_of_kernel(const std::exception& error) {
  const auto says = [&](const char* words) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  };
  return dynamic_cast<const TypeError*>(&error) != nullptr &&
         (says("there is no kernel for") || says("does not serve this call") || says("this call needs a"));
}

void SupportMatrix::note(const std::string& op, DType dtype, Outcome outcome) {
  Outcome& worst = outcomes_[{op, dtype}];
  worst = std::max(worst, outcome);
}

void SupportMatrix::record(const Trial& trial, const std::string& thrown, bool lacks_kernel) {
  // A call's results are judged before the next call is made.
  for (std::size_t i = 0; i < trial.calls.size(); ++i) {
    const Trial::CallRecord& call = trial.calls[i];
    const bool last = i + 1 == trial.calls.size();
    const bool failed =
        (last ? trial.failures.size() : trial.calls[i + 1].failures_before) > call.failures_before;
    if (failed || !last || thrown.empty()) {
      for (const std::string& op : call.operators)
        note(op, call.dtype, failed ? Outcome::failed : Outcome::passed);
    }
    if (last && !thrown.empty())
      note(thrown.substr(0, thrown.find(':')), call.dtype,
           lacks_kernel ? Outcome::declined : Outcome::failed);
  }
}

const char* SupportMatrix::cell(const std::string& op, Device device, DType dtype) const {
  if (support_of(op, kCpu, dtype) == Support::missing) return "-";
  const Support support = support_of(op, device, dtype);
  if (support == Support::missing) return "missing";
  const auto found = outcomes_.find({op, dtype});
  if (found == outcomes_.end()) return "untested";
  if (found->second == Outcome::failed) return "FAILED";
  if (found->second == Outcome::declined) return "partial";
  return support == Support::native ? "native" : "composed";
}

void SupportMatrix::print(Device device) const {
  const auto width_of = [](DType dtype) { return std::max(static_cast<int>(name_of(dtype).size()), 8); };
  std::printf("\n%-18s", to_string(device).c_str());
  for (const DType dtype : kAllDTypes) std::printf(" %*s", width_of(dtype), text(dtype).c_str());
  for (const Operator& each : operators()) {
    const std::string& op = each.definition().name;
    std::printf("\n%-18s", op.c_str());
    for (const DType dtype : kAllDTypes) std::printf(" %*s", width_of(dtype), cell(op, device, dtype));
  }
  std::puts(
      "\n\nnative, composed: passed, with its own kernel or with basic ones. partial: it declined some "
      "calls.\n"
      "untested: offered, but no case of this run reached it. -: the operator has no such dtype.\n");
}

}  // namespace sternway::table
