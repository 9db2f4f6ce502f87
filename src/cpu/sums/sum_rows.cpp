#include "cpu/copy/loops/copy.h"
#include "cpu/parallel.h"
#include "cpu/sums/summation.h"
#include "rules/attributes.h"
#include "runtime/registry.h"
#include "runtime/staging.h"

namespace sternway::cpu {
namespace {

void sum_packed_rows(const Context& context, const RowGroups& groups, const View& x, const View& y) {
  // Wide rows are cut so that their sums stay in L1.
  constexpr int64_t kPiece = 2048;
  const Summation summation(x.dtype);
  const int64_t size = summation.size;
  const auto copy_plane = loops<CopyLoops>().copy_plane[__builtin_ctzll(size)];
  const std::array<std::uint64_t, 2> fill{groups.fill};  // as wide as any element
  const int64_t rows = groups.output_rows.product();
  const int64_t width = y.numel() / rows;
  const int64_t pieces = ceil_div(width, kPiece);
  const int64_t mean_terms = std::ssize(groups.sources) / rows + 1;
  const auto sum_piece = [&](int64_t row, int64_t first, std::byte* scratch) {
    const int64_t count = std::min(kPiece, width - first);
    std::byte* const target = y.data() + (row * width + first) * size;
    const auto source = [&](int64_t term) {
      return x.data() + (groups.sources[term] * width + first) * size;
    };
    const int64_t begin = groups.splits[row];
    const int64_t end = groups.splits[row + 1];
    if (begin == end) return copy_plane({fill.data(), target, 1, count, 0, 0, 0, 1, false});
    if (begin + 1 == end) return copy_plane({source(begin), target, 1, count, 0, 1, 0, 1, false});

    std::byte* const sums = summation.place(target, scratch);
    summation.clear(sums, count);
    for (int64_t term = begin; term < end; ++term) summation.accumulate({source(term), sums, 1, count, 0, 0});
    summation.finish(sums, target, count);
  };

  // Narrow rows are taken several at a time.
  const int64_t batch = std::max<int64_t>(kPiece / width, 1);
  const Work work{
      ceil_div(rows, batch) * pieces,
      std::min(batch, rows) * (nanoseconds_to_copy(std::min(width, kPiece) * size * mean_terms) + 10),
      kPiece * summation.sum_size};
  parallel_for(context, work, [&](int64_t item, std::byte* scratch) {
    const int64_t end = std::min((item / pieces + 1) * batch, rows);
    for (int64_t row = item / pieces * batch; row < end; ++row) {
      // Neighbours without terms are filled as one.
      int64_t empty = 0;
      while (pieces == 1 && row + empty < end && groups.splits[row + empty + 1] == groups.splits[row])
        ++empty;
      if (empty > 0)
        copy_plane({fill.data(), y.data() + row * width * size, 1, empty * width, 0, 0, 0, 1, false});
      if ((row += empty) < end) sum_piece(row, item % pieces * kPiece, scratch);
    }
  });
}

void sum_rows(const KernelCall& call) {
  Scratch scratch(call.context);
  const View x = packed(call.context, scratch, call.inputs[0]);
  write_packed(call.context, call.outputs[0],
               [&](const View& y) { sum_packed_rows(call.context, call.attributes.as<RowGroups>(), x, y); });
}

}  // namespace

void register_sum_rows(Registry& registry) {
  registry.add_kernel("sum_rows", Backend::cpu, Layout::dense, kAllDTypes, sum_rows);
}

}  // namespace sternway::cpu
