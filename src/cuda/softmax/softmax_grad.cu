#include "cuda/softmax/slice_launch.cuh"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

template <bool Log>
void run_grad(const KernelCall& call) {
  const View& y = call.inputs[0];
  const AxisMask axes = reduced_axes(call.attributes.as<SoftmaxOptions>(), y.rank());
  with_floating_type(y.dtype, [&]<class T>() {
    run_slices(call.context, SoftmaxGrad<T, Log>(), axes, y, &call.inputs[1], call.outputs[0]);
  });
}

}  // namespace

void softmax_grad(const KernelCall& call) { run_grad<false>(call); }

void log_softmax_grad(const KernelCall& call) { run_grad<true>(call); }

}  // namespace sternway::cuda
