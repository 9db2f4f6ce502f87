#include "cuda/softmax/slice_launch.cuh"
#include "sternway/kernel.h"

namespace sternway::cuda {

void log_softmax(const KernelCall& call) {
  const View& x = call.inputs[0];
  const AxisMask axes = reduced_axes(call.attributes.as<SoftmaxOptions>(), x.rank());
  with_floating_type(x.dtype, [&]<class T>() {
    run_slices(call.context, LogSoftmax<T>(), axes, x, nullptr, call.outputs[0]);
  });
}

}  // namespace sternway::cuda
