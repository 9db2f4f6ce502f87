// Strided copies, and assign.
#include "cpu/copy/copy.h"

#include <bit>
#include <cstring>

#include "base/dispatch.h"
#include "cpu/copy/loops/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "runtime/environment.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

constexpr int kTarget = 0;
constexpr int kSource = 1;

/// Loops whose innermost two form the plane that a vector loop copies: the target's shortest stride and, if
/// the source's lies elsewhere, that one.
LoopNest<2> plan_copy(const Dims& shape, const Strided& source, const Strided& target) {
  LoopNest<2> nest = plan_loops<2>(shape, {&target.strides, &source.strides});
  const auto distance = [&](int loop) { return std::abs(nest.stride[kSource][loop]); };
  int nearest = nest.rank - 1;
  for (int loop = nest.rank - 2; loop >= 0; --loop) {
    if (distance(loop) != 0 && distance(loop) < distance(nearest)) nearest = loop;
  }
  for (int loop = nearest; loop < nest.rank - 2; ++loop) {
    std::swap(nest.extent[loop], nest.extent[loop + 1]);
    for (auto& stride : nest.stride) std::swap(stride[loop], stride[loop + 1]);
  }
  return nest;
}

/// Planes of at most this many elements take less time to copy one element at a time than to set up.
constexpr int64_t kSmallPlane = 64;

/// Copies the innermost three loops with the outermost of them inside, in batches that stay in L1.
template <class Word>
void copy_small_planes(const LoopNest<2>& nest, const std::byte* source, std::byte* target) {
  constexpr int64_t kBatch = 32;
  constexpr int64_t kSize = sizeof(Word);
  const int64_t* const extent = nest.extent + nest.rank - 3;
  const int64_t* const from = nest.stride[kSource] + nest.rank - 3;
  const int64_t* const to = nest.stride[kTarget] + nest.rank - 3;
  const int64_t source_step = from[0] * kSize;
  const int64_t target_step = to[0] * kSize;
  for (int64_t first = 0; first < extent[0]; first += kBatch) {
    const int64_t batch = std::min(kBatch, extent[0] - first);
    for (int64_t row = 0; row < extent[1]; ++row) {
      for (int64_t column = 0; column < extent[2]; ++column) {
        const std::byte* const read = source + (first * from[0] + row * from[1] + column * from[2]) * kSize;
        std::byte* const write = target + (first * to[0] + row * to[1] + column * to[2]) * kSize;
#pragma GCC unroll 4
        for (int64_t i = 0; i < batch; ++i)
          std::memcpy(write + i * target_step, read + i * source_step, kSize);
      }
    }
  }
}

void copy_nest(const LoopNest<2>& nest, int64_t size, const std::byte* source, std::byte* target,
               bool stream) {
  const auto copy_plane = loops<CopyLoops>().copy_plane[std::countr_zero(static_cast<unsigned>(size))];
  CopyPlane plane{
      source, target, 1, nest.inner_extent(), 0, nest.inner_stride(kSource), 0, nest.inner_stride(kTarget),
      stream};
  if (nest.rank > 1) {
    plane.rows = nest.extent[nest.rank - 2];
    plane.source_row_stride = nest.stride[kSource][nest.rank - 2];
    plane.target_row_stride = nest.stride[kTarget][nest.rank - 2];
  }
  const bool runs = plane.source_column_stride == 1 && plane.target_column_stride == 1;
  const bool small = nest.rank > 2 && nest.extent[nest.rank - 3] >= 8 &&
                     plane.rows * plane.columns <= (runs ? kSmallPlane / 4 : kSmallPlane);
  const auto visit = [&](const auto& self, int loop, const std::byte* from, std::byte* to) -> void {
    if (small && loop == nest.rank - 3) {
      if (size == 16) return copy_small_planes<Complex<double>>(nest, from, to);
      return with_word_type(size, [&]<class Word>() { copy_small_planes<Word>(nest, from, to); });
    }
    if (loop >= nest.rank - 2) {
      plane.source = from;
      plane.target = to;
      return copy_plane(plane);
    }
    for (int64_t i = 0; i < nest.extent[loop]; ++i) {
      self(self, loop + 1, from + i * nest.stride[kSource][loop] * size,
           to + i * nest.stride[kTarget][loop] * size);
    }
  };
  visit(visit, 0, source, target);
  if (stream) loops<CopyLoops>().finish_streaming();
}

void assign(const KernelCall& call) {
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  copy_box(call.context, x.shape, size_of(x.dtype), {x.data(), x.strides}, {y.data(), y.strides});
}

}  // namespace

bool is_streamed(int64_t bytes) {
  static const int64_t least = integer_setting("STERNWAY_STREAM_MB", 12, 0, int64_t{1} << 30) << 20;
  return bytes >= least;
}

void copy_box(const Dims& shape, int64_t size, const Strided& source, const Strided& target) {
  if (shape.product() == 0) return;
  copy_nest(plan_copy(shape, source, target), size, static_cast<const std::byte*>(source.data),
            static_cast<std::byte*>(target.data), false);
}

void copy_box(const Context& context, const Dims& shape, int64_t size, const Strided& source,
              const Strided& target) {
  const int64_t bytes = shape.product() * size;
  const int64_t nanoseconds = nanoseconds_to_copy(bytes);
  if (nanoseconds < kInlineNanoseconds) return copy_box(shape, size, source, target);

  // A copy has the same bits however it is cut, so one thread gets it whole. The cut goes through the
  // outermost loop that is long enough, or else through the longest.
  const LoopNest<2> nest = plan_copy(shape, source, target);
  const int threads = context.executor->concurrency();
  const int64_t wanted =
      threads > 1 ? std::min<int64_t>(4 * threads, 2 * nanoseconds / kInlineNanoseconds) : 1;
  int cut = 0;
  for (int loop = 1; loop < nest.rank; ++loop) {
    const int64_t enough = cut < nest.rank - 2 ? wanted : 16 * wanted;
    if (nest.extent[cut] < enough && nest.extent[loop] > nest.extent[cut]) cut = loop;
  }
  const int64_t extent = nest.extent[cut];
  const int64_t step = round_up(ceil_div(extent, wanted), extent >= 64 * wanted ? 16 : 1);
  const int64_t pieces = ceil_div(extent, step);
  parallel_for(context, {pieces, nanoseconds / pieces}, [&](int64_t piece, std::byte* /*scratch*/) {
    LoopNest<2> part = nest;
    const int64_t first = piece * step;
    part.extent[cut] = std::min(step, extent - first);
    copy_nest(
        part, size, static_cast<const std::byte*>(source.data) + first * nest.stride[kSource][cut] * size,
        static_cast<std::byte*>(target.data) + first * nest.stride[kTarget][cut] * size, is_streamed(bytes));
  });
}

void fill_box(const Context& context, const Dims& shape, int64_t size, std::uint64_t element,
              const Strided& target) {
  std::array<std::uint64_t, 2> widest{element};
  Strided source{widest.data(), {}};
  for (int axis = 0; axis < shape.size(); ++axis) source.strides.push_back(0);
  copy_box(context, shape, size, source, target);
}

void register_cast(Registry& registry);
void register_concat(Registry& registry);

void register_copy(Registry& registry) {
  registry.add_kernel("assign", Backend::cpu, Layout::any, kAllDTypes, assign);
  register_cast(registry);
  register_concat(registry);
}

}  // namespace sternway::cpu
