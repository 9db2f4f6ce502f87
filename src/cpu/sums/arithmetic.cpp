// The tape's arithmetic.
#include "cpu/sums/loops/arithmetic.h"

#include "cpu/runs.h"
#include "cpu/simd/instruction_set.h"
#include "rules/arithmetic.h"
#include "rules/slice_rows.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

using LoopsByDType = ElementwiseLoop (ArithmeticLoops::*)[4];

/// False if the strides leave no runs worth taking.
bool try_runs(const Context& context, LoopsByDType function, const View& a, const View& b, const View& out) {
  const ElementwiseLoop loop = (loops<ArithmeticLoops>().*function)[floating_index(out.dtype)];
  const int64_t size = size_of(out.dtype);
  return for_each_run<3>(context, {&out, &a, &b}, [&](const std::array<int64_t, 3>& at, int64_t count) {
    loop(a.data() + at[1] * size, b.data() + at[2] * size, out.data() + at[0] * size, count);
  });
}

template <LoopsByDType Function>
void elementwise(const KernelCall& call) {
  const Context& context = call.context;
  const View& a = call.inputs.front();
  const View& b = call.inputs.back();
  if (!is_complex(a.dtype) && try_runs(context, Function, a, b, call.outputs[0])) return;
  Scratch scratch(context);
  const View first = as_reals(packed(context, scratch, a));
  const View second = &a == &b ? first : as_reals(packed(context, scratch, b));
  write_packed(context, call.outputs[0],
               [&](const View& out) { try_runs(context, Function, first, second, as_reals(out)); });
}

void sum(const KernelCall& call) {
  const DType dtype = call.inputs[0].dtype;
  const auto loop = loops<ArithmeticLoops>().sum[floating_index(dtype)];
  const int64_t size = size_of(dtype);
  reduce_slice_rows(call, [&](const SliceRows& rows) {
    const int64_t step = ceil_div(kRunPiece, rows.length + 1);
    const Work work{ceil_div(rows.count, step),
                    nanoseconds_to_copy(std::min(step, rows.count) * (rows.length + 8) * size)};
    parallel_for(call.context, work, [&](int64_t item, std::byte* /*scratch*/) {
      const int64_t first = item * step;
      loop(static_cast<const std::byte*>(rows.x) + first * rows.length * size,
           static_cast<std::byte*>(rows.by_row) + first * size, std::min(step, rows.count - first),
           rows.length);
    });
  });
}

}  // namespace

void register_sum_rows(Registry& registry);

void register_sums(Registry& registry) {
  const auto add = [&](std::string_view op, std::span<const DType> dtypes, Kernel kernel) {
    registry.add_kernel(op, Backend::cpu, Layout::dense, dtypes, kernel);
  };
  add("add", kFloatingDTypes, elementwise<&ArithmeticLoops::add>);
  add("add", kComplexDTypes, elementwise<&ArithmeticLoops::add>);
  add("tape_subtract", kComputeDTypes, elementwise<&ArithmeticLoops::subtract>);
  add("tape_multiply", kComputeDTypes, elementwise<&ArithmeticLoops::multiply>);
  add("tape_exp", kComputeDTypes, elementwise<&ArithmeticLoops::exp>);
  add("tape_sum", kComputeDTypes, sum);
  register_sum_rows(registry);
}

}  // namespace sternway::cpu
