#include "cpu/softmax/logsumexp_grad.h"

#include <algorithm>
#include <cmath>

#include "cpu/copy/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/softmax/loops/logsumexp_grad.h"

namespace sternway::cpu {
namespace {

/// Below this, rounding y moves exp(x - y) by at most 8 units in the last place.
constexpr int kLargestResult = 16;
constexpr int64_t kLeastLines = 4;
constexpr int64_t kTaskElements = 32 << 10;

template <class T>
bool try_lines(const KernelCall& call, int64_t extent, int64_t inner) {
  const LogsumexpGradLoop<T>& loop = loops<LogsumexpGradLoops>();
  const int64_t slices = call.inputs[1].numel();
  // A slice is either a line, or a column of a slab of lines.
  const bool per_line = inner == 1;
  const int64_t width = per_line ? extent : inner;
  const int64_t lines = per_line ? slices : extent;
  if (width < loop.lanes || lines < kLeastLines) return false;
  const T* const y = call.inputs[1].data<const T>();
  int too_large = 0;
  for (int64_t i = 0; i < slices; ++i) too_large |= std::abs(y[i]) < kLargestResult ? 0 : 1;
  if (too_large != 0) return false;

  const bool streams = is_streamed(call.outputs[0].numel() * int64_t{sizeof(T)});
  const int64_t step = round_up(ceil_div(kTaskElements, width), kLeastLines);
  const int64_t per_slab = std::max<int64_t>(lines / step, 1);
  const int64_t slabs = per_line ? 1 : slices / inner;
  parallel_for(call.context, {slabs * per_slab, std::min(step, lines) * width / 2},
               [&](int64_t item, std::byte* /*scratch*/) {
                 const int64_t slab = item / per_slab;
                 const int64_t first = item % per_slab * step;
                 const int64_t origin = (slab * lines + first) * width;
                 const int64_t slice = per_line ? first : slab * inner;
                 loop.run({call.inputs[0].data<const T>() + origin, call.outputs[0].data<T>() + origin,
                           item % per_slab + 1 == per_slab ? lines - first : step, width, y + slice,
                           call.inputs[2].data<const T>() + slice, per_line, streams});
               });
  return true;
}

}  // namespace

bool try_logsumexp_grad_from_result(const KernelCall& call, AxisMask axes) {
  const View& x = call.inputs[0];
  const auto contiguous = [](const View& view) { return view.is_contiguous(); };
  if (!std::all_of(call.inputs.begin(), call.inputs.end(), contiguous) || !contiguous(call.outputs[0]))
    return false;
  const LoopNest<1> reduced = plan_loops<1>(x.shape, {&x.strides}, axes);
  if (reduced.rank != 1 || reduced.count() == 1) return false;
  if (x.dtype == DType::float32) return try_lines<float>(call, reduced.count(), reduced.inner_stride(0));
  return x.dtype == DType::float64 && try_lines<double>(call, reduced.count(), reduced.inner_stride(0));
}

}  // namespace sternway::cpu
