// logsumexp of complex values, and its gradient.
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/softmax/loops/complex_rows.h"
#include "rules/slice_rows.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

template <class Part>
void solve_rows(const Context& context, const SliceRows& rows) {
  constexpr int64_t kNanosecondsPerTask = 20'000;
  const ComplexRowLoops<Part>& table = loops<ComplexRowLoopSet>();
  const int64_t nanoseconds_each = rows.length + 40;
  const int64_t step = std::min(ceil_div(kNanosecondsPerTask, nanoseconds_each), rows.count);
  auto* const by_row = static_cast<Complex<Part>*>(rows.by_row);
  parallel_for(context, {ceil_div(rows.count, step), step * nanoseconds_each},
               [&](int64_t item, std::byte* /*scratch*/) {
                 for (int64_t row = item * step; row < std::min((item + 1) * step, rows.count); ++row) {
                   const auto* const x = static_cast<const Complex<Part>*>(rows.x) + row * rows.length;
                   if (rows.x_grad == nullptr) {
                     by_row[row] = logarithm_of<Part>(table.sum(x, rows.length, nullptr));
                   } else {
                     auto* const x_grad = static_cast<Complex<Part>*>(rows.x_grad) + row * rows.length;
                     table.scale(x_grad, rows.length,
                                 gradient_factor(table.sum(x, rows.length, x_grad), by_row[row]));
                   }
                 }
               });
}

auto solver_for(const KernelCall& call) {
  return [&call](const SliceRows& rows) {
    (call.inputs[0].dtype == DType::complex64 ? solve_rows<float> : solve_rows<double>)(call.context, rows);
  };
}

}  // namespace

void register_complex_logsumexp(Registry& registry) {
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    registry.add_kernel("logsumexp", Backend::cpu, layout, kComplexDTypes,
                        [](const KernelCall& call) { reduce_slice_rows(call, solver_for(call)); });
    registry.add_kernel("logsumexp_grad", Backend::cpu, layout, kComplexDTypes,
                        [](const KernelCall& call) { differentiate_slice_rows(call, solver_for(call)); });
  }
}

}  // namespace sternway::cpu
