#include "cpu/copy/loops/cast.h"

#include "cpu/copy/copy.h"
#include "cpu/copy/loops/copy.h"
#include "cpu/runs.h"
#include "cpu/simd/instruction_set.h"
#include "runtime/registry.h"
#include "runtime/staging.h"

namespace sternway::cpu {
namespace {

bool try_cast(const Context& context, const View& x, const View& y) {
  const CastLoop convert = loops<CastLoops>().between(x.dtype, y.dtype);
  const int64_t x_size = size_of(x.dtype);
  const int64_t y_size = size_of(y.dtype);
  const bool stream = is_streamed(y.numel() * y_size) && x.data() != y.data();
  return for_each_run<2>(context, {&y, &x}, [&](const std::array<int64_t, 2>& at, int64_t count) {
    const std::byte* const source = x.data() + at[1] * x_size;
    std::byte* const target = y.data() + at[0] * y_size;
    if (!stream) return convert(source, target, count);

    alignas(64) std::byte converted[8192];
    const int64_t chunk = std::ssize(converted) / y_size;
    for (int64_t first = 0; first < count; first += chunk) {
      const int64_t part = std::min(chunk, count - first);
      convert(source + first * x_size, converted, part);
      loops<CopyLoops>().copy_runs({converted, target + first * y_size, 1, part * y_size, 0, 0, true});
    }
    loops<CopyLoops>().finish_streaming();
  });
}

void cast(const KernelCall& call) {
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  if (x.dtype == y.dtype) {
    if (x.data() != y.data()) copy_view(call.context, x, y);
  } else if (!try_cast(call.context, x, y)) {
    Scratch scratch(call.context);
    const View source = packed(call.context, scratch, x);
    write_packed(call.context, y, [&](const View& target) { try_cast(call.context, source, target); });
  }
}

}  // namespace

void register_cast(Registry& registry) {
  registry.add_kernel("cast", Backend::cpu, Layout::any, kAllDTypes, cast);
}

}  // namespace sternway::cpu
