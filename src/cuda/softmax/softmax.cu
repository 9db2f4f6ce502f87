#include "cuda/softmax/slice_launch.cuh"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

void run_softmax(const KernelCall& call, AxisMask axes, const View* factors, bool safe) {
  with_floating_type(call.inputs[0].dtype, [&]<class T>() {
    run_slices(call.context, Softmax<T>{{}, safe}, axes, call.inputs[0], factors, call.outputs[0]);
  });
}

}  // namespace

void softmax(const KernelCall& call) {
  const auto& options = call.attributes.as<SoftmaxOptions>();
  run_softmax(call, reduced_axes(options, call.inputs[0].rank()), nullptr, options.safe);
}

void logsumexp_grad(const KernelCall& call) {
  run_softmax(call, reduced_axes(call.attributes.as<LogsumexpOptions>(), call.inputs[0].rank()),
              &call.inputs[2], true);
}

}  // namespace sternway::cuda
