// The tape's arithmetic, and complex logsumexp.
#include "operators.h"

namespace sternway_opencl {
namespace {

void map_vectors(const Call& call, Long function) {
  const View& a = call.input(0);
  const View& b = call.input(function == kExp ? 0 : 1);
  const View& y = call.output();
  const Nest nest = nest_of(axes_of({&y, &a, &b}), starts_of({&y, &a, &b}));
  call.launch({Program::arithmetic, "map_vectors", call.needs_float64(y.dtype)},
              call.tiling_of(nest, call.geometry.lanes), buffer_of(y), buffer_of(a), buffer_of(b),
              Long{y.dtype}, function);
}

/// Over the first elements of the slices.
Tiling slice_tiling(const Call& call, const View& other) {
  const std::vector<Axis> axes = axes_of({&call.output(), &call.input(), &other});
  return call.tiling_of(nest_of({axes[0], axes[2]}, starts_of({&call.output(), &call.input(), &other}), 1));
}

void run_complex_logsumexp(const Call& call, bool is_gradient) {
  const View& x = call.input();
  const View& y_grad = call.input(is_gradient ? 2 : 0);
  const View& out = call.output();
  call.launch({Program::arithmetic, "complex_logsumexp", call.needs_float64(x.dtype)},
              slice_tiling(call, y_grad), buffer_of(out), buffer_of(x), buffer_of(y_grad), x.shape[1],
              x.strides[1], out.strides[1], Long{is_gradient});
}

}  // namespace

void add(const Call& call) { map_vectors(call, kAdd); }
void subtract(const Call& call) { map_vectors(call, kSubtract); }
void multiply(const Call& call) { map_vectors(call, kMultiply); }
void exponential(const Call& call) { map_vectors(call, kExp); }

void reduce_sum(const Call& call) {
  const View& x = call.input();
  call.launch({Program::arithmetic, "sum_slices", call.needs_float64(x.dtype)}, slice_tiling(call, x),
              buffer_of(call.output()), buffer_of(x), x.shape[1], x.strides[1]);
}

void complex_logsumexp(const Call& call) { run_complex_logsumexp(call, false); }
void complex_logsumexp_grad(const Call& call) { run_complex_logsumexp(call, true); }

}  // namespace sternway_opencl
