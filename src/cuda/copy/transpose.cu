#include "cuda/copy/transpose.h"

#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "cuda/device/unaligned.cuh"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

/// A tile is 32 rows of 32 packets. A row's packets start on a 16-byte boundary of the target wherever the
/// row does, so the tile loads one packet of earlier columns as well; the odd length also spreads the rows
/// over the banks.
constexpr int kTilePitch = kWarp + 1;

struct Plan {
  Indexer<2> batch;
  Divisor row_tiles;
  Divisor column_tiles;
  int64_t rows, columns, row_stride, column_stride, start, source_count;
};

/// A lane takes a row, and loads packets of it whose elements are `stride` apart. Unless `Whole`, only the
/// columns in [begin, end) exist.
template <bool Whole, class T>
__device__ void load_tile(const T* __restrict__ row, int stride, int begin, int end) {
  constexpr int kN = kPerPacket<T>;
  constexpr int kRounds = kWarp / kWarps;
  const int warp = thread_index() / kWarp;
  Packet<T>* const cells = block_memory<Packet<T>>() + thread_index() % kWarp * kTilePitch;
  const auto element = [&](int column) {
    return Whole || (column >= begin && column < end) ? row[int64_t{column} * stride] : T{};
  };
  // The warps share the odd packet element by element.
  T spare[(kN + kWarps - 1) / kWarps] = {};
#pragma unroll
  for (int i = 0; i * kWarps < kN; ++i) {
    if (i * kWarps + warp < kN) spare[i] = element(kWarp * kN + i * kWarps + warp);
  }
  T values[kRounds][kN];
#pragma unroll
  for (int i = 0; i < kRounds * kN; ++i) values[i / kN][i % kN] = element(warp * kRounds * kN + i);
#pragma unroll
  for (int round = 0; round < kRounds; ++round)
    store_aligned(cells[warp * kRounds + round].at, narrow_all<T>(values[round]));
#pragma unroll
  for (int i = 0; i * kWarps < kN; ++i) {
    if (i * kWarps + warp < kN) cells[kWarp].at[i * kWarps + warp] = spare[i];
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    transpose_tiles(const __grid_constant__ Plan plan, const T* __restrict__ source, T* __restrict__ target) {
  constexpr int kN = kPerPacket<T>;
  constexpr int kLoaded = kTilePitch * kN;
  const auto [strip, column_tile] = plan.column_tiles.divide(block_index());
  const auto [matrix, row_tile] = plan.row_tiles.divide(strip);
  const Offsets<2> origin = plan.batch.at(matrix);
  const int64_t first_row = row_tile * kWarp;
  const int64_t first_column = column_tile * (kWarp * kN) - kN;
  const auto rows = static_cast<int>(smaller<int64_t>(kWarp, plan.rows - first_row));
  const int lane = thread_index() % kWarp;

  const int64_t at = plan.start + first_row + smaller(lane, rows - 1) + first_column * plan.column_stride;
  int begin = first_column < 0 ? kN : 0;
  auto end = static_cast<int>(smaller<int64_t>(kLoaded, plan.columns - first_column));
  while (begin < end && at + begin * plan.column_stride < 0) ++begin;
  while (begin < end && at + (end - 1) * plan.column_stride >= plan.source_count) --end;
  const T* const from = source + origin.of[1] + at;
  const auto stride = static_cast<int>(plan.column_stride);
  begin == 0 && end == kLoaded ? load_tile<true>(from, stride, begin, end)
                               : load_tile<false>(from, stride, begin, end);
  __syncthreads();

  target += origin.of[0] + first_row * plan.row_stride;
#pragma unroll
  for (int row = thread_index() / kWarp; row < kWarp; row += kWarps) {
    if (row >= rows) break;
    T* const to = target + row * plan.row_stride;
    const int back = kN - phase_of(to);
    const uint4* const cell = block_memory<uint4>() + row * kTilePitch + lane;
    const uint4 bytes =
        back == kN ? cell[1] : bytes_from(cell[0], cell[1], back * static_cast<int>(sizeof(T)));
    store_packet(to, first_column + back + lane * kN, plan.columns, bit_cast<Packet<T>>(bytes));
  }
}

}  // namespace

void transpose(const Context& context, const Transposition& shape, int64_t element_size, const void* source,
               void* target) {
  with_wide_word_type(element_size, [&]<class T>() {
    const Plan plan{Indexer<2>(shape.batch),
                    Divisor(ceil_div(shape.rows, kWarp)),
                    Divisor(ceil_div(shape.columns + kPerPacket<T> - 1, kWarp * kPerPacket<T>)),
                    shape.rows,
                    shape.columns,
                    shape.row_stride,
                    shape.column_stride,
                    shape.start,
                    shape.source_count};
    const int64_t tiles = plan.batch.count * plan.row_tiles.value * plan.column_tiles.value;
    launch(context, "the transposing kernel", transpose_tiles<T>, {tiles, kThreads, kWarp * kTilePitch * 16},
           plan, static_cast<const T*>(source), static_cast<T*>(target));
  });
}

}  // namespace sternway::cuda
