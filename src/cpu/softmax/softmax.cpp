// softmax, log_softmax, logsumexp and their gradients. A tile whose strides suit a vector loop is worked on
// where it lies; any other is gathered into scratch and scattered back.
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "cpu/copy/copy.h"
#include "cpu/copy/loops/cast.h"
#include "cpu/copy/loops/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "cpu/softmax/logsumexp_grad.h"
#include "cpu/softmax/loops/slices.h"
#include "cpu/softmax/slice_tiling.h"
#include "rules/attributes.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

struct SliceProblem {
  SliceOp op;
  DType dtype;
  const Dims& shape;
  AxisMask axes;
  std::array<std::byte*, kOperands> data;
  /// Zero along the reduced axes for an operand that has one element per slice.
  std::array<const Dims*, kOperands> strides;
  bool safe = false;

  bool reads_g() const { return op >= SliceOp::logsumexp_grad; }
  bool per_slice(Operand operand) const {
    return operand == (op == SliceOp::logsumexp ? kY : kG) &&
           (op == SliceOp::logsumexp || op == SliceOp::logsumexp_grad);
  }
};

constexpr int64_t kNoStride = std::numeric_limits<int64_t>::min();

/// The stride between elements with consecutive numbers, `kNoStride` if it varies, or `fallback` if there is
/// only one element.
int64_t even_stride(const CutLoops& loops, const Window& window, Operand operand, int64_t fallback) {
  const int64_t* const strides = loops.nest.stride[operand];
  int64_t unit = fallback;
  for (int loop = 0; loop < loops.nest.rank; ++loop) {
    if (window.extent[loop] > 1 && window.numbering[loop] == 1) unit = strides[loop];
  }
  for (int loop = 0; loop < loops.nest.rank; ++loop) {
    if (window.extent[loop] > 1 && strides[loop] != unit * window.numbering[loop]) return kNoStride;
  }
  return unit;
}

/// Merges the measures of the chunks of each slice into those of the first. A chunk has `width` maxima and
/// then as many sums, each of which is relative to its own maximum.
template <class Real>
void merge_measures(Real* measures, int64_t chunks, int64_t width, int64_t slices) {
  for (int64_t slice = 0; slice < slices; ++slice) {
    Real* const first = measures + slice;
    Real maximum = first[0];
    for (int64_t chunk = 1; chunk < chunks; ++chunk) maximum = std::max(maximum, first[2 * chunk * width]);
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const double own = first[2 * chunk * width];
      sum += first[(2 * chunk + 1) * width] * (own == maximum ? 1 : std::exp(own - maximum));
    }
    first[0] = maximum;
    first[width] = static_cast<Real>(sum);
  }
}

class SliceRunner {
 public:
  explicit SliceRunner(const SliceProblem& problem)
      : problem_(problem),
        size_(size_of(problem.dtype)),
        real_size_(size_of(compute_dtype(problem.dtype))),
        lanes_(loops<SliceLoops<SliceForm::rows>>().vector_bytes / (real_size_ == 4 ? 4 : 8)),
        tiling_(problem.shape, problem.strides, problem.axes, lanes_),
        tile_bytes_(round_up(tiling_.across.count * tiling_.along.count * size_, 64)),
        result_is_apart_(!problem.per_slice(kY) && problem.data[kY] != problem.data[kX] &&
                         problem.data[kY] != problem.data[kG]),
        streams_(result_is_apart_ && is_streamed(problem.shape.product() * size_)) {}

  void run(const Context& context) const {
    const int64_t width = tiling_.across.count;
    const int64_t groups = tiling_.across.windows;
    const int64_t chunks = tiling_.along.windows;
    Work work{groups * chunks, width * tiling_.along.count * real_size_ / 8 + 1,
              2 * tile_bytes_ + cache_bytes()};
    if (chunks == 1) {
      return parallel_for(context, work, [&](int64_t group, std::byte* scratch) {
        run_tile(group, 0, Phase::whole, nullptr, scratch);
      });
    }

    Scratch storage(context);
    const int64_t measure_bytes = 2 * width * real_size_;
    std::byte* const measures = storage.take<std::byte>(work.items * measure_bytes);
    const auto merged = [&](int64_t group) { return measures + group * chunks * measure_bytes; };
    parallel_for(context, work, [&](int64_t tile, std::byte* scratch) {
      run_tile(tile / chunks, tile % chunks, Phase::measure, measures + tile * measure_bytes, scratch);
    });
    parallel_for(context, {groups, 8 * chunks * width}, [&](int64_t group, std::byte* /*scratch*/) {
      void* const first = merged(group);
      const int64_t slices = tiling_.across.window(group).count;
      if (compute_dtype(problem_.dtype) == DType::float64)
        return merge_measures(static_cast<double*>(first), chunks, width, slices);
      merge_measures(static_cast<float*>(first), chunks, width, slices);
    });
    const int64_t written = problem_.per_slice(kY) ? 1 : chunks;
    if (written == 1) work = {groups, width, work.scratch_bytes};
    parallel_for(context, work, [&](int64_t tile, std::byte* scratch) {
      run_tile(tile / written, tile % written, Phase::finish, merged(tile / written), scratch);
    });
  }

 private:
  struct Tile {
    Window across;
    Window along;
    bool columns;

    /// The stride between the lines of a gathered tile.
    int64_t line() const { return columns ? across.count : along.count; }
  };

  /// Where a loop finds an operand.
  struct Place {
    std::byte* data;
    int64_t stride;
    bool gathered;
  };

  int64_t cache_bytes() const {
    const int64_t slices = tiling_.across.count;
    const int64_t length = tiling_.along.count;
    const int64_t line = round_up(length, 16);
    const int64_t as_rows = std::max(line, std::min(slices * line, kCachedElements));
    // A tile with too few slices for columns is done as rows.
    return std::max(as_rows, tiling_.columns ? length * round_up(slices, 16) : 0) * real_size_;
  }

  std::byte* origin(const Tile& tile, Operand operand) const {
    return problem_.data[operand] + (tile.across.offset[operand] + tile.along.offset[operand]) * size_;
  }

  Place place(const Tile& tile, Operand operand, std::byte* buffer) const {
    // A lone row is followed by the next row, or by its next chunk, which is what the loop should prefetch.
    const int64_t next_row =
        tiling_.along.windows > 1 ? tile.along.count : tiling_.across.nest.inner_stride(operand);
    const bool per_slice = problem_.per_slice(operand);
    const bool slices_adjoin = tile.columns || per_slice;
    const int64_t across = even_stride(tiling_.across, tile.across, operand, slices_adjoin ? 1 : next_row);
    const int64_t along = per_slice ? 0 : even_stride(tiling_.along, tile.along, operand, 1);
    const int64_t stride = slices_adjoin ? along : across;
    if ((slices_adjoin ? across : along) == 1 && stride != kNoStride)
      return {origin(tile, operand), stride, false};
    return {buffer, tile.line(), true};
  }

  /// Gathers an input into `buffer`, or scatters the result from it.
  void transfer(const Tile& tile, Operand operand, std::byte* buffer) const {
    Dims shape;
    Strided outside{origin(tile, operand), {}};
    Strided inside{buffer, {}};
    const auto add_loops = [&](const CutLoops& loops, const Window& window, int64_t unit) {
      for (int loop = 0; loop < loops.nest.rank; ++loop) {
        if (window.extent[loop] == 1) continue;
        shape.push_back(window.extent[loop]);
        outside.strides.push_back(loops.nest.stride[operand][loop]);
        inside.strides.push_back(window.numbering[loop] * unit);
      }
    };
    const bool per_slice = problem_.per_slice(operand);
    add_loops(tiling_.across, tile.across, tile.columns || per_slice ? 1 : tile.line());
    if (!per_slice) add_loops(tiling_.along, tile.along, tile.columns ? tile.line() : 1);
    copy_box(shape, size_, operand == kY ? inside : outside, operand == kY ? outside : inside);
  }

  void run_tile(int64_t group, int64_t chunk, Phase phase, std::byte* measures, std::byte* scratch) const {
    Tile tile{tiling_.across.window(group), tiling_.along.window(chunk), false};
    tile.columns = tiling_.columns && tile.across.count >= lanes_;
    // A gathered result replaces the gathered x, unless it is that of logsumexp, which has no g.
    std::byte* const second = scratch + tile_bytes_;
    const Place x = place(tile, kX, scratch);
    const Place g = problem_.reads_g() ? place(tile, kG, second) : Place{};
    const Place y = place(tile, kY, problem_.per_slice(kY) ? second : scratch);
    if (x.gathered) transfer(tile, kX, x.data);
    if (g.gathered) transfer(tile, kG, g.data);

    SliceBlock block{x.data,
                     g.data,
                     y.data,
                     x.stride,
                     g.stride,
                     y.stride,
                     tile.across.count,
                     tile.along.count,
                     0,
                     second + tile_bytes_,
                     nullptr,
                     nullptr,
                     phase,
                     problem_.safe,
                     streams_ && !y.gathered && phase == Phase::whole,
                     result_is_apart_ && !y.gathered && phase != Phase::measure};
    if (measures != nullptr) {
      block.maxima = measures;
      block.sums = measures + tiling_.across.count * real_size_;
    }
    if (tile.columns) {
      if (!x.gathered) aim_at_next(tile, group, chunk, block);
      loops<SliceLoops<SliceForm::columns>>().of(problem_.op, problem_.dtype)(block);
    } else {
      loops<SliceLoops<SliceForm::rows>>().of(problem_.op, problem_.dtype)(block);
    }
    if (block.streams) loops<CopyLoops>().finish_streaming();
    if (y.gathered && phase != Phase::measure) transfer(tile, kY, y.data);
  }

  void aim_at_next(const Tile& tile, int64_t group, int64_t chunk, SliceBlock& block) const {
    const bool chunked = tiling_.along.windows > 1;
    const Window& own = chunked ? tile.along : tile.across;
    const Window next = chunked ? tiling_.along.window(chunk + 1) : tiling_.across.window(group + 1);
    block.x_ahead = next.offset[kX] - own.offset[kX];
  }

  const SliceProblem& problem_;
  int64_t size_;
  int64_t real_size_;
  int lanes_;
  SliceTiling tiling_;
  int64_t tile_bytes_;
  bool result_is_apart_;
  bool streams_;
};

/// Runs a few short contiguous rows as one block, since tiling them would take longer than their arithmetic.
bool try_small_rows(const Context& context, const SliceProblem& problem) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kMostElements = 1024;
  int64_t length = 1;
  int64_t rows = 1;
  for (int axis = problem.shape.size() - 1; axis >= 0; --axis) {
    const int64_t extent = problem.shape[axis];
    if (extent == 1) continue;
    const bool reduced = has_axis(problem.axes, axis);
    if (reduced && rows > 1) return false;
    for (const Operand operand : {kX, kG, kY}) {
      const int64_t expected = !problem.per_slice(operand) ? rows * length : reduced ? 0 : rows;
      if ((*problem.strides[operand])[axis] != expected) return false;
    }
    (reduced ? length : rows) *= extent;
  }
  if (rows > kMostRows || rows * length > kMostElements) return false;

  const SliceLoop loop = loops<SliceLoops<SliceForm::rows>>().of(problem.op, problem.dtype);
  const Work work{.scratch_bytes = rows * round_up(length, 16) * size_of(DType::float64)};
  parallel_for(context, work, [&](int64_t /*item*/, std::byte* cache) {
    loop({problem.data[kX], problem.data[kG], problem.data[kY], length, length, length, rows, length, 0,
          cache, nullptr, nullptr, Phase::whole, problem.safe});
  });
  return true;
}

void solve(const Context& context, const SliceProblem& problem) {
  if (!try_small_rows(context, problem)) SliceRunner(problem).run(context);
}

/// For the operators whose operands all have one shape.
template <SliceOp Op>
void along_axis(const KernelCall& call) {
  const auto& options = call.attributes.as<SoftmaxOptions>();
  const View& x = call.inputs.front();
  const View& g = call.inputs.back();
  const View& y = call.outputs[0];
  const SliceProblem problem{Op,
                             x.dtype,
                             x.shape,
                             reduced_axes(options, x.rank()),
                             {x.data(), g.data(), y.data()},
                             {&x.strides, &g.strides, &y.strides},
                             options.safe};
  solve(call.context, problem);
}

void logsumexp(const KernelCall& call) {
  const View& x = call.inputs[0];
  const View& y = call.outputs[0];
  if (x.numel() == 0) {
    const float nothing = -std::numeric_limits<float>::infinity();
    std::uint64_t element = 0;
    loops<CastLoops>().between(DType::float32, y.dtype)(&nothing, &element, 1);
    return fill_box(call.context, y.shape, size_of(y.dtype), element, {y.data(), y.strides});
  }
  const AxisMask axes = reduced_axes(call.attributes.as<LogsumexpOptions>(), x.rank());
  const Dims spread = broadcast_strides(y, axes, x.rank());
  const SliceProblem problem{SliceOp::logsumexp,
                             x.dtype,
                             x.shape,
                             axes,
                             {x.data(), x.data(), y.data()},
                             {&x.strides, &x.strides, &spread}};
  solve(call.context, problem);
}

void logsumexp_grad(const KernelCall& call) {
  const View& x = call.inputs[0];
  const View& g = call.inputs[2];
  const View& y = call.outputs[0];
  const AxisMask axes = reduced_axes(call.attributes.as<LogsumexpOptions>(), x.rank());
  if (try_logsumexp_grad_from_result(call, axes)) return;
  const Dims spread = broadcast_strides(g, axes, x.rank());
  const SliceProblem problem{
      SliceOp::logsumexp_grad,          x.dtype, x.shape, axes, {x.data(), g.data(), y.data()},
      {&x.strides, &spread, &y.strides}};
  solve(call.context, problem);
}

}  // namespace

void register_complex_logsumexp(Registry& registry);

void register_softmax(Registry& registry) {
  register_complex_logsumexp(registry);
  for (const Layout layout : {Layout::dense, Layout::ragged}) {
    const auto add = [&](std::string_view op, Kernel kernel) {
      registry.add_kernel(op, Backend::cpu, layout, kFloatingDTypes, kernel);
    };
    add("softmax", along_axis<SliceOp::softmax>);
    add("log_softmax", along_axis<SliceOp::log_softmax>);
    add("softmax_grad", along_axis<SliceOp::softmax_grad>);
    add("log_softmax_grad", along_axis<SliceOp::log_softmax_grad>);
    add("logsumexp", logsumexp);
    add("logsumexp_grad", logsumexp_grad);
  }
}

}  // namespace sternway::cpu
