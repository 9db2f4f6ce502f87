#include "cpu/softmax/logsumexp_grad.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/copy/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/softmax/loops/logsumexp_grad.h"

namespace sternway::cpu {
namespace {

/// A task takes an exp for each column, which this many lines make cheap.
constexpr int64_t kLeastLines = 8;
constexpr int64_t kTaskElements = 32 << 10;

/// Whether each y and g is in the range that `ExpLines` needs.
template <class T>
bool are_moderate(const T* y, const T* g, int64_t count) {
  constexpr T kSmallest = std::numeric_limits<T>::min() * T{0x1p56};
  int extreme = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T size = std::abs(g[i]);
    extreme |=
        (std::abs(y[i]) < kLargestLogsumexp ? 0 : 1) | ((size < kSmallest ? 1 : 0) & (size > 0 ? 1 : 0));
  }
  return extreme == 0;
}

template <class T>
bool try_lines(const KernelCall& call, int64_t extent, int64_t inner) {
  const LogsumexpGradLoop<T>& loop = loops<LogsumexpGradLoops>();
  const int64_t slices = call.inputs[1].numel();
  // A slice is either a line, or a column of a slab of lines.
  const bool per_line = inner == 1;
  const int64_t width = per_line ? extent : inner;
  const int64_t lines = per_line ? slices : extent;
  const T* const y = call.inputs[1].data<const T>();
  const T* const g = call.inputs[2].data<const T>();
  // With fewer lines, the general route can divide each among the threads.
  if (width < loop.lanes || lines < 4 || !are_moderate(y, g, slices)) return false;

  const bool streams = is_streamed(call.outputs[0].numel() * int64_t{sizeof(T)});
  const int64_t step = std::min(lines, std::max(kTaskElements / width, per_line ? 4 : kLeastLines));
  const int64_t per_slab = ceil_div(lines, step);
  const Work work{.items = (per_line ? 1 : slices / inner) * per_slab,
                  .nanoseconds_each = step * width / 3,
                  .scratch_bytes = ((per_line ? step : width) + 2 * loop.lanes) * int64_t{sizeof(T)},
                  .flush_subnormals = true};
  parallel_for(call.context, work, [&](int64_t item, std::byte* scratch) {
    const int64_t slab = item / per_slab;
    const int64_t first = item % per_slab * step;
    const int64_t origin = (slab * lines + first) * width;
    const int64_t slice = per_line ? first : slab * inner;
    loop.run({.x = call.inputs[0].data<const T>() + origin,
              .x_grad = call.outputs[0].data<T>() + origin,
              .lines = std::min(step, lines - first),
              .width = width,
              .y = y + slice,
              .g = g + slice,
              .per_line = per_line,
              .streams = streams,
              .factors = reinterpret_cast<T*>(scratch)});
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
