#include "cpu/softmax/slice_tiling.h"

#include "cpu/softmax/loops/slices.h"

namespace sternway::cpu {
namespace {

/// Elements in a tile that is worked on where it lies, and so should stay in L2 along with the next one.
constexpr int64_t kTileElements = 16 << 10;
/// In a tile that has to be gathered first, and so should stay in L1.
constexpr int64_t kGatheredTileElements = 4 << 10;
/// Fewer than this do not repay a tile's set-up, so it is better to gather several.
constexpr int64_t kLeastTileElements = 2 << 10;
/// In a chunk of a long slice. Chunks cost a second exp, so a slice stays whole up to a larger size, and up
/// to a much larger one if there are enough others to occupy the threads.
constexpr int64_t kChunkElements = 32 << 10;
constexpr int64_t kWholeElements = 128 << 10;
constexpr int64_t kWholeElementsAmongMany = 512 << 10;
constexpr int64_t kManySlices = 8;
/// Keeps the two-level sum of a column accurate.
constexpr int64_t kLongestColumn = 4096;
/// Narrower panels waste most of each burst from memory.
constexpr int64_t kLeastColumns = 64;
/// Panels this wide often take whole lines, which makes a tile one run of memory. That is worth leaving L2
/// for.
constexpr int64_t kPreferredColumns = 256;
/// Windows are cut at multiples of the widest vector.
constexpr int64_t kAlignment = 16;

}  // namespace

void CutLoops::cut(int64_t most) {
  windows = count = 1;
  for (int loop = nest.rank - 1; loop >= 0; --loop) {
    const int64_t whole = nest.extent[loop];
    extent[loop] = whole;
    if (whole * count > most) {
      const int64_t room = windows > 1 ? 1 : most / count;
      const int64_t unit = room >= kAlignment ? kAlignment : 1;
      extent[loop] = round_up(ceil_div(whole, ceil_div(whole, room / unit * unit)), unit);
      windows *= ceil_div(whole, extent[loop]);
    }
    count *= extent[loop];
  }
}

Window CutLoops::window(int64_t index) const {
  Window result;
  for (int loop = nest.rank - 1; loop >= 0; --loop) {
    result.extent[loop] = extent[loop];
    if (extent[loop] == nest.extent[loop]) continue;
    const int64_t parts = ceil_div(nest.extent[loop], extent[loop]);
    const int64_t first = index % parts * extent[loop];
    index /= parts;
    result.extent[loop] = std::min(extent[loop], nest.extent[loop] - first);
    for (int view = 0; view < kOperands; ++view) result.offset[view] += first * nest.stride[view][loop];
  }
  for (int i = 0; i < nest.rank; ++i) {
    const int loop = reversed ? i : nest.rank - 1 - i;
    result.numbering[loop] = result.count;
    result.count *= result.extent[loop];
  }
  return result;
}

SliceTiling::SliceTiling(const Dims& shape, const std::array<const Dims*, kOperands>& strides, AxisMask axes,
                         int lanes)
    : across(shape, strides, ~axes), along(shape, strides, axes) {
  const int64_t length = along.nest.count();
  const int64_t neighbours = across.nest.inner_extent();
  // A stride of zero, which is also that of an absent loop, counts as the longest.
  const auto distance = [](const CutLoops& loops) {
    return static_cast<std::uint64_t>(std::abs(loops.nest.inner_stride(kX))) - 1;
  };
  const bool side_by_side = distance(across) < distance(along);
  const bool fill_lanes = side_by_side && neighbours >= lanes;
  // Slices that are too short for a vector, or that have to be gathered anyway, are transposed into lanes.
  columns = fill_lanes || length < (side_by_side ? 4 * lanes : lanes);
  across.reversed = columns && neighbours < lanes;

  const int64_t least_slices = side_by_side ? std::min(neighbours, kLeastColumns) : 1;
  const bool many = !side_by_side && across.nest.count() >= kManySlices;
  if (length * least_slices > (many ? kWholeElementsAmongMany : kWholeElements) ||
      (columns && length > kLongestColumn)) {
    across.cut(side_by_side ? std::min(neighbours, kMostColumns / 2) : 1);
    along.cut(std::min(kChunkElements / across.count, columns ? kLongestColumn : kChunkElements));
    return;
  }

  along.cut(length);
  const bool in_place = (columns ? fill_lanes : !side_by_side) && neighbours * length >= kLeastTileElements;
  int64_t slices = std::max((in_place ? kTileElements : kGatheredTileElements) / length, least_slices);
  if (in_place && side_by_side)
    slices = std::max(slices, std::min(kPreferredColumns, kWholeElements / length));
  if (in_place) slices = std::min(slices, neighbours);
  // Gathered lines of a power of two would all fall into the same sets of the cache.
  if (columns) slices = std::min(slices, in_place ? kMostColumns : kMostColumns - kAlignment);
  across.cut(slices);
}

}  // namespace sternway::cpu
