// softmax, log_softmax, logsumexp and their gradients.
#include <algorithm>
#include <cstdlib>

#include "operators.h"

namespace sternway_opencl {
namespace {

/// A slice is cut only into parts of at least this many loads, and only while there are too few groups to
/// fill a device. The cut depends on the shape alone, so the bits do not depend on the number of cores.
constexpr Long kLeastLoadsPerPart = 2048;
constexpr Long kEnoughLoneGroups = 32;
constexpr Long kEnoughGroups = 512;
/// Neighbouring work-items that read neighbouring slices together fill a cache line.
constexpr Long kLeastTeamsAcross = 8;

/// See kernels/softmax.cl for the operands.
void run_slices(const Call& call, Long rule, const View& a, const View& b) {
  const View& out = call.output();
  const auto [group, lanes] = call.geometry;
  const bool in_float64 = call.needs_float64(a.dtype);
  const std::vector<Axis> axes = axes_of({&out, &a, &b});

  SlicePlan plan{};
  plan.rule = rule;
  plan.dtype = a.dtype;
  plan.nest = nest_of({axes[0], axes[2]}, starts_of({&out, &a, &b}), 1);
  plan.length = a.shape[1];
  std::copy(axes[1].strides.begin(), axes[1].strides.end(), plan.strides);
  // The gradient of logsumexp has one upstream value for the whole slice.
  if (rule == kLogsumexpGrad) plan.strides[2] = 0;
  const Long neighbours = plan.nest.shape[0];
  const bool closer = std::abs(plan.nest.strides[0][1]) < std::abs(a.strides[1]);
  const bool across = neighbours >= lanes && (closer || plan.length < lanes);
  plan.across = across ? 1 : 0;

  const Long columns = across ? ceil_div(neighbours, lanes) : neighbours;
  const Long bundles = columns * plan.nest.shape[1];
  const Long loads = across ? plan.length : ceil_div(plan.length, lanes);
  plan.team = call.team_for(loads);
  if (across) plan.team = std::min(plan.team, std::max<Long>(group / kLeastTeamsAcross, 1));
  const Long teams = group / plan.team;
  const Long wanted_parts = (group == 1 ? kEnoughLoneGroups : kEnoughGroups) * teams / bundles;
  const Long parts = std::max<Long>(std::min(wanted_parts, loads / kLeastLoadsPerPart), 1);
  plan.part_length = ceil_div(loads, parts) * (across ? 1 : lanes);
  plan.parts = ceil_div(plan.length, plan.part_length);
  plan.units = bundles * plan.parts;
  plan.turns = call.turns_for(ceil_div(loads, parts) * lanes);

  const auto launch = [&](const char* name, cl_mem totals) {
    call.launch({Program::softmax, name, in_float64}, ceil_div(plan.units, teams * plan.turns), plan,
                buffer_of(out), buffer_of(a), buffer_of(b), totals);
  };
  if (plan.parts == 1) return launch("map_slices", nullptr);
  cl_mem totals = call.scratch(plan.units, 2 * lanes * (in_float64 ? 8 : 4));
  launch("measure_parts", totals);
  launch("finish_parts", totals);
}

}  // namespace

void softmax(const Call& call) {
  const bool safe = call.attributes<sternway_slice_attributes>().safe != 0;
  run_slices(call, safe ? kSafeSoftmax : kSoftmax, call.input(), call.input());
}

void softmax_grad(const Call& call) { run_slices(call, kSoftmaxGrad, call.input(0), call.input(1)); }
void log_softmax(const Call& call) { run_slices(call, kLogSoftmax, call.input(), call.input()); }
void log_softmax_grad(const Call& call) { run_slices(call, kLogSoftmaxGrad, call.input(0), call.input(1)); }
void logsumexp(const Call& call) { run_slices(call, kLogsumexp, call.input(), call.input()); }
void logsumexp_grad(const Call& call) { run_slices(call, kLogsumexpGrad, call.input(0), call.input(2)); }

}  // namespace sternway_opencl
