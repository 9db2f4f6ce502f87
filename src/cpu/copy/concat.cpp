// concat, split and concat_grad: copies between a whole and its pieces.

#include <bit>

#include "cpu/copy/copy.h"
#include "cpu/copy/loops/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "rules/attributes.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

/// Every piece visits a block of the whole in turn, so the block should stay in L1 ...
constexpr int64_t kBlockBytes = 24 << 10;
/// ... unless that leaves a piece too short a run of memory to be fetched at full speed.
constexpr int64_t kLeastBytesPerVisit = 8192;
/// Runs shorter than this take less time to copy than a call.
constexpr int64_t kNarrowPieceBytes = 128;
/// Rows wider than this gain nothing from being visited together.
constexpr int64_t kWidePieceBytes = 16 << 10;

enum class Direction : std::uint8_t { join, cut };

/// A whole and its pieces, all contiguous, as `rows` rows that each hold one run of every piece.
struct Interleaving {
  const View& whole;
  std::span<const View> pieces;
  Direction direction;
  int axis;
  int64_t rows;
  /// Per step along the axis.
  int64_t step_bytes;

  int64_t row_bytes() const { return whole.shape[axis] * step_bytes; }

  /// Calls `visit(piece, bytes, start)` for each piece that has a run, `start` bytes into a row.
  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    int64_t start = 0;
    for (const View& piece : pieces) {
      const int64_t bytes = piece.shape[axis] * step_bytes;
      if (piece.defined && bytes > 0) visit(piece, bytes, start);
      start += bytes;
    }
  }

  /// Copies `count` rows from `first` on.
  void copy_rows(int64_t first, int64_t count) const {
    const auto copy_runs = loops<CopyLoops>().copy_runs;
    const int64_t stride = row_bytes();
    const bool stream = is_streamed(rows * stride);
    for_each_piece([&](const View& piece, int64_t bytes, int64_t start) {
      std::byte* const in_whole = whole.data() + first * stride + start;
      std::byte* const in_piece = piece.data() + first * bytes;
      copy_runs(direction == Direction::join
                    ? CopyRuns{in_piece, in_whole, count, bytes, bytes, stride, stream}
                    : CopyRuns{in_whole, in_piece, count, bytes, stride, bytes, stream});
    });
    if (stream) loops<CopyLoops>().finish_streaming();
  }

  void copy_narrow(const Context& context) const {
    constexpr int64_t kTaskBytes = 256 << 10;
    Scratch scratch(context);
    auto* const listed = scratch.take<NarrowPiece>(std::ssize(pieces));
    int64_t count = 0;
    for_each_piece([&](const View& piece, int64_t bytes, int64_t start) {
      const auto rounded = static_cast<int64_t>(std::bit_ceil(static_cast<std::uint64_t>(bytes)));
      const bool may_spill = rounded <= 32 && start + rounded <= row_bytes();
      listed[count++] = {piece.data<char>(), bytes, start, may_spill ? rounded : bytes};
    });
    // Whole visits, and the last row, which is done alone.
    const int64_t step = round_up(ceil_div(kTaskBytes, row_bytes()), 64) + 1;
    const bool joins = direction == Direction::join;
    const bool streams = joins && row_bytes() <= kWidestStagedRow && is_streamed(rows * row_bytes());
    const Work work{.items = ceil_div(rows, step),
                    .nanoseconds_each = nanoseconds_to_copy(step * row_bytes()),
                    .scratch_bytes = streams ? kStageBytes : 0};
    parallel_for(context, work, [&](int64_t item, std::byte* stage) {
      loops<CopyLoops>().copy_narrow_pieces({.whole = whole.data<char>(),
                                             .row_bytes = row_bytes(),
                                             .pieces = listed,
                                             .count = count,
                                             .first = item * step,
                                             .end = std::min((item + 1) * step, rows),
                                             .joins = joins,
                                             .stage = streams ? reinterpret_cast<char*>(stage) : nullptr});
    });
  }
};

int64_t rows_per_block(int64_t row_bytes, int64_t piece_bytes) {
  // The lines that one piece touches should still be in L1 for the next. Rows whose size has a large power of
  // two in it reach few of its sets, which repeat every 4 KiB and have at least eight ways.
  const int64_t sets = 4096 / std::clamp<int64_t>(row_bytes & -row_bytes, 64, 4096);
  const int64_t cached_rows = std::max<int64_t>(6 * sets, 16);
  return std::max(kBlockBytes / row_bytes, std::min(ceil_div(kLeastBytesPerVisit, piece_bytes), cached_rows));
}

void copy_piece_by_piece(const Context& context, const View& whole, std::span<const View> pieces, int axis,
                         Direction direction) {
  const int64_t size = size_of(whole.dtype);
  const int64_t count = std::ssize(pieces);
  const auto for_pieces = [&](int64_t first, int64_t end, const auto& copy) {
    int64_t start = 0;
    for (int64_t i = 0; i < end; start += pieces[i++].shape[axis]) {
      const View& piece = pieces[i];
      if (i < first || !piece.defined || piece.numel() == 0) continue;
      const Strided part{whole.data() + start * whole.strides[axis] * size, whole.strides};
      const Strided own{piece.data(), piece.strides};
      const bool joins = direction == Direction::join;
      copy(piece.shape, size, joins ? own : part, joins ? part : own);
    }
  };

  // Threads share each piece if the pieces are large enough for that, and otherwise take groups of them.
  constexpr int64_t kMostGroups = 64;
  const int64_t nanoseconds_each = nanoseconds_to_copy(whole.numel() / count * size);
  if (nanoseconds_each >= 2 * kInlineNanoseconds) {
    return for_pieces(0, count, [&](const auto&... box) { copy_box(context, box...); });
  }
  const int64_t group = ceil_div(count, kMostGroups);
  parallel_for(context, {ceil_div(count, group), group * nanoseconds_each},
               [&](int64_t item, std::byte* /*scratch*/) {
                 for_pieces(item * group, std::min((item + 1) * group, count),
                            [](const auto&... box) { copy_box(box...); });
               });
}

void copy_pieces(const KernelCall& call, const View& whole, std::span<const View> pieces,
                 Direction direction) {
  const int axis = join_axis(call);
  const int64_t step_bytes = whole.shape.product(axis + 1, whole.rank()) * size_of(whole.dtype);
  const Interleaving job{whole, pieces, direction, axis, whole.shape.product(0, axis), step_bytes};
  const int64_t mean_bytes = ceil_div(job.row_bytes(), std::ssize(pieces));
  const auto is_plain = [](const View& view) { return !view.defined || view.is_contiguous(); };
  if (mean_bytes >= kWidePieceBytes || !is_plain(whole) ||
      !std::all_of(pieces.begin(), pieces.end(), is_plain)) {
    return copy_piece_by_piece(call.context, whole, pieces, axis, direction);
  }

  if (job.rows * job.row_bytes() <= kBlockBytes) return job.copy_rows(0, job.rows);
  if (mean_bytes < kNarrowPieceBytes) return job.copy_narrow(call.context);
  const int64_t block = rows_per_block(job.row_bytes(), mean_bytes);
  const Work work{ceil_div(job.rows, block), nanoseconds_to_copy(block * job.row_bytes())};
  parallel_for(call.context, work, [&](int64_t item, std::byte* /*scratch*/) {
    job.copy_rows(item * block, std::min(block, job.rows - item * block));
  });
}

void join(const KernelCall& call) { copy_pieces(call, call.outputs[0], call.inputs, Direction::join); }
void cut(const KernelCall& call) { copy_pieces(call, call.inputs[0], call.outputs, Direction::cut); }

}  // namespace

void register_concat(Registry& registry) {
  registry.add_kernel("concat", Backend::cpu, Layout::any, kAllDTypes, join);
  registry.add_kernel("concat_grad", Backend::cpu, Layout::any, kAllDTypes, cut);
  registry.add_kernel("split", Backend::cpu, Layout::any, kAllDTypes, cut);
}

}  // namespace sternway::cpu
