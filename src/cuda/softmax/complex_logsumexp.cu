// logsumexp of complex values, and its gradient.
#include "cuda/device/row_blocks.cuh"
#include "rules/complex_logsumexp.h"
#include "rules/slice_rows.h"

namespace sternway::cuda {
namespace {

/// exp(x - largest), where an infinite real part that equals `largest` counts as 1, or if it is -inf as 0.
template <class Part>
__device__ Complex<Part> term_of(Complex<Part> x, Part largest) {
  const Part size = x.real == -INFINITY ? 0 : x.real == largest ? 1 : exp(x.real - largest);
  return {size * cos(x.imag), size * sin(x.imag)};
}

template <class Part>
__global__ void __launch_bounds__(kMostRowBlockThreads) solve_row(SliceRows rows) {
  const int threads = block_threads();
  const auto* const x = static_cast<const Complex<Part>*>(rows.x) + block_index() * rows.length;
  Part largest = -INFINITY;
  for (int64_t i = thread_index(); i < rows.length; i += threads) largest = fmax(largest, x[i].real);
  largest = reduce_group<Part>(largest, threads, 0, -INFINITY, Max());
  ComplexSum sum{largest, 0, 0};
  for (int64_t i = thread_index(); i < rows.length; i += threads) {
    const Complex<Part> term = term_of(x[i], largest);
    sum.real += term.real;
    sum.imag += term.imag;
  }
  sum.real = reduce_group(sum.real, threads, 1, 0.0, Sum());
  sum.imag = reduce_group(sum.imag, threads, 2, 0.0, Sum());

  auto& by_row = static_cast<Complex<Part>*>(rows.by_row)[block_index()];
  if (rows.x_grad == nullptr) {
    if (thread_index() == 0) by_row = logarithm_of<Part>(sum);
    return;
  }
  const Complex<Part> factor = gradient_factor(sum, by_row);
  auto* const x_grad = static_cast<Complex<Part>*>(rows.x_grad) + block_index() * rows.length;
  for (int64_t i = thread_index(); i < rows.length; i += threads) {
    const Complex<Part> term = term_of(x[i], largest);
    x_grad[i] = {factor.real * term.real + factor.imag * term.imag,
                 factor.imag * term.real - factor.real * term.imag};
  }
}

auto solver_for(const KernelCall& call) {
  return [&call](const SliceRows& rows) {
    launch(call.context, "the complex logsumexp kernel",
           call.inputs[0].dtype == DType::complex64 ? solve_row<float> : solve_row<double>,
           block_per_row(rows.count, rows.length, 3), rows);
  };
}

}  // namespace

void complex_logsumexp(const KernelCall& call) { reduce_slice_rows(call, solver_for(call)); }
void complex_logsumexp_grad(const KernelCall& call) { differentiate_slice_rows(call, solver_for(call)); }

}  // namespace sternway::cuda
