#include "dispatch/round_trip.h"

#include "autograd/tape.h"
#include "runtime/environment.h"
#include "runtime/staging.h"
#include "sternway/plugin_host.h"

namespace sternway {
namespace {

std::atomic<bool>& fallback_setting() {
  static std::atomic<bool> enabled{integer_setting("STERNWAY_CPU_FALLBACK", 0, 0, 1) == 1};
  return enabled;
}

}  // namespace

void set_cpu_fallback(bool enabled) { fallback_setting() = enabled; }

bool get_cpu_fallback() { return fallback_setting(); }

bool may_round_trip(const detail::OperatorEntry& entry, const Tensor& leader) {
  return is_plugin(leader.device().backend) && get_cpu_fallback() &&
         entry.find(Backend::cpu, leader.layout(), leader.dtype()) != nullptr;
}

void round_trip(const Operator& op, const Context& context, std::span<const Tensor> inputs,
                const Attributes& attributes, std::span<const Tensor> results) {
  const NoGradScope not_recorded;
  TensorArray on_host(inputs.begin(), inputs.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].defined() && !detail::rule_at(op.definition().inputs, i).shape_only)
      on_host[i] = inputs[i].to(kCpu);
  }
  TensorArray computed(results.size());
  op.apply(on_host, attributes, computed);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || results[i].numel() == 0) continue;
    write_packed(context, results[i].view(), [&](const View& target) {
      runtime_of(context.device).write(context, target, computed[i].view().data());
    });
  }
}

}  // namespace sternway
