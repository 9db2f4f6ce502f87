// concat and split are one copy in two directions, between a whole of [rows, pitch] and pieces of [rows,
// width]. A launch takes a batch of neighbouring pieces in its arguments.
#include "cuda/device/indexer.cuh"
#include "cuda/device/packet.cuh"
#include "cuda/device/unaligned.cuh"
#include "rules/attributes.h"
#include "runtime/staging.h"
#include "sternway/kernel.h"

namespace sternway::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 4;
constexpr int kMostPieces = 64;
/// Rows of fewer bytes than this would waste much of each memory transaction on the side of the whole.
constexpr int64_t kNarrowBytes = 256;
constexpr int64_t kTileRowBytes = 1024;

/// Sizes are in bytes here, and in words in the kernels.
struct Piece {
  std::byte* data;
  int64_t start;
  int64_t width;
};

struct Whole {
  std::byte* data;
  int64_t rows;
  int64_t pitch;
};

struct WideBatch {
  struct Entry {
    void* data;
    int64_t start, width;
    /// For aligned pieces, `per_row` is the width.
    RowRuns runs;
    int64_t first_block;
  };

  int64_t rows, pitch;
  int count;
  Entry pieces[kMostPieces];
};

/// Each block copies a run of one piece. A `T` of 16 bytes means that everything is aligned.
template <class T, bool Joining>
__global__ void __launch_bounds__(kThreads)
    copy_wide(const __grid_constant__ WideBatch batch, T* __restrict__ whole) {
  int found = 0;
  for (int end = batch.count; end - found > 1;) {
    const int middle = (found + end) / 2;
    (batch.pieces[middle].first_block <= block_index() ? found : end) = middle;
  }
  const WideBatch::Entry piece = batch.pieces[found];
  T* __restrict__ const data = static_cast<T*>(piece.data);
  const int64_t block = block_index() - piece.first_block;
  if constexpr (sizeof(T) == 16) {
    T values[kPerThread] = {};
    T* targets[kPerThread] = {};
#pragma unroll
    for (int p = 0; p < kPerThread; ++p) {
      const int64_t index = (block * kPerThread + p) * kThreads + thread_index();
      const auto [row, column] = piece.runs.per_row.divide(index);
      if (row >= batch.rows) break;
      T* const in_whole = whole + row * batch.pitch + piece.start + column;
      values[p] = Joining ? data[index] : *in_whole;
      targets[p] = Joining ? in_whole : data + index;
    }
#pragma unroll
    for (int p = 0; p < kPerThread; ++p) {
      if (targets[p] != nullptr) *targets[p] = values[p];
    }
  } else if (const auto [row, packet] = piece.runs.place_of(block * kThreads + thread_index());
             row < batch.rows) {
    const int64_t in_piece = row * piece.width;
    const int64_t in_whole = row * batch.pitch + piece.start;
    Joining
        ? piece.runs.copy(packet, data, in_piece, batch.rows * piece.width, whole + in_whole, piece.width)
        : piece.runs.copy(packet, whole, in_whole, batch.rows * batch.pitch, data + in_piece, piece.width);
  }
}

struct NarrowBatch {
  struct Entry {
    void* data;
    SmallDivisor width;
    int start;
  };

  int64_t rows, pitch;
  /// A tile has 2^shift packets for each column, which makes this many rows.
  int shift, tile_rows;
  int columns, tile_pitch;
  SmallDivisor packets_per_row;
  /// The batch covers whole rows, so that a tile is one run of the whole.
  bool flat;
  Entry pieces[kMostPieces];
  std::uint8_t piece_of_column[kTileRowBytes];
};

/// Moves the pieces' packets between global memory and a tile that is laid out like the whole.
template <class T, bool Joining>
__device__ void move_pieces(const NarrowBatch& batch, T* tile, int64_t first_row, int rows) {
  constexpr int kN = kPerPacket<T>;
  const int count = batch.columns << batch.shift;
  for (int base = thread_index(); base < count; base += kThreads * kPerThread) {
    const auto each_packet = [&](const auto& visit) {
#pragma unroll
      for (int p = 0; p < kPerThread; ++p) {
        const int index = base + p * kThreads;
        if (index >= count) break;
        const NarrowBatch::Entry& piece = batch.pieces[batch.piece_of_column[index >> batch.shift]];
        visit(p, piece, static_cast<T*>(piece.data) + first_row * piece.width.value,
              (index - (piece.start << batch.shift)) * kN);
      }
    };
    Packet<T> packets[kPerThread] = {};
    if constexpr (Joining) {
      each_packet([&](int p, const auto& piece, T* data, int first) {
        packets[p] = load_packet<kN>(data, first, rows * piece.width.value, T{});
      });
    }
    each_packet([&](int p, const auto& piece, T* data, int first) {
      const SmallDivisor width = piece.width;
      T* const origin = tile + piece.start + first;
#pragma unroll
      for (int i = 0; i < kN; ++i) {
        T& cell = origin[i + width.quotient(first + i) * (batch.tile_pitch - width.value)];
        (Joining ? cell : packets[p].at[i]) = Joining ? packets[p].at[i] : cell;
      }
      if constexpr (!Joining) store_packet(data, first, rows * width.value, packets[p]);
    });
  }
}

template <class T, bool Joining>
__device__ void move_whole(const NarrowBatch& batch, T* tile, T* whole, int rows) {
  constexpr int kN = kPerPacket<T>;
  const int run = batch.flat ? rows * batch.columns : batch.columns;
  const int count = batch.flat ? (run + kN - 1) / kN : rows * batch.packets_per_row.value;
  for (int index = thread_index(); index < count; index += kThreads) {
    const int row = batch.flat ? 0 : batch.packets_per_row.quotient(index);
    const int first = (index - row * batch.packets_per_row.value) * kN;
    T* const line = whole + row * batch.pitch;
    T* const cell = tile + row * batch.tile_pitch + first;
    if constexpr (Joining) {
      store_packet(line, first, run, load_aligned<kN>(cell));
    } else if (first + kN <= run && is_aligned(line + first)) {
      start_copy(cell, line + first);
    } else {
      store_aligned(cell, load_packet<kN>(line, first, run, T{}));
    }
  }
  finish_copies();
}

/// Each block takes some rows of every piece through shared memory, so that both sides move whole packets.
template <class T, bool Joining>
__global__ void __launch_bounds__(kThreads) copy_narrow(const __grid_constant__ NarrowBatch batch, T* whole) {
  T* const tile = block_memory<T>();
  const int64_t first_row = block_index() * batch.tile_rows;
  const auto rows = static_cast<int>(smaller<int64_t>(batch.tile_rows, batch.rows - first_row));
  whole += first_row * batch.pitch;
  if constexpr (Joining) {
    move_pieces<T, true>(batch, tile, first_row, rows);
    __syncthreads();
    move_whole<T, true>(batch, tile, whole, rows);
  } else {
    move_whole<T, false>(batch, tile, whole, rows);
    __syncthreads();
    move_pieces<T, false>(batch, tile, first_row, rows);
  }
}

int64_t word_of(const Whole& whole, std::span<const Piece> pieces) {
  std::uint64_t bits = address_bits(whole.data) | static_cast<std::uint64_t>(whole.pitch);
  for (const Piece& piece : pieces)
    bits |= address_bits(piece.data) | static_cast<std::uint64_t>(piece.start | piece.width);
  return common_word(bits);
}

template <bool Joining>
void launch_wide(const Context& context, const Whole& whole, std::span<const Piece> pieces) {
  const int64_t word = word_of(whole, pieces);
  with_wide_word_type(word, [&]<class T>() {
    WideBatch batch{whole.rows, whole.pitch / word, 0, {}};
    int64_t blocks = 0;
    for (const Piece& piece : pieces) {
      const int64_t width = piece.width / word;
      RowRuns runs(packets_touched<T>(width, false));
      if (word == 16) runs.per_row = Divisor(width);
      batch.pieces[batch.count++] = {piece.data, piece.start / word, width, runs, blocks};
      blocks += word == 16 ? ceil_div(whole.rows * width, kThreads * kPerThread)
                           : ceil_div(runs.threads(whole.rows), kThreads);
    }
    launch(context, "the wide concat kernel", copy_wide<T, Joining>, {blocks, kThreads}, batch,
           reinterpret_cast<T*>(whole.data));
  });
}

template <bool Joining>
void launch_narrow(const Context& context, const Whole& whole, std::span<const Piece> pieces) {
  constexpr int64_t kTileBytes = 28 << 10;
  const int64_t word = smaller<int64_t>(word_of(whole, pieces), 8);
  const int64_t per_packet = 16 / word;
  NarrowBatch batch{};
  batch.rows = whole.rows;
  batch.pitch = whole.pitch / word;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const int64_t width = pieces[i].width / word;
    batch.pieces[i] = {pieces[i].data, SmallDivisor(width), batch.columns};
    std::fill_n(batch.piece_of_column + batch.columns, width, static_cast<std::uint8_t>(i));
    batch.columns += static_cast<int>(width);
  }
  // Rows of an odd number of packets, or flat ones that are no multiple of a packet, spread over the banks.
  const int64_t packets = ceil_div(batch.columns, per_packet);
  batch.flat = batch.columns == batch.pitch && batch.columns % per_packet != 0;
  batch.packets_per_row = SmallDivisor(packets);
  batch.tile_pitch = batch.flat ? batch.columns : static_cast<int>((packets | 1) * per_packet);
  while ((batch.tile_pitch * 32 << batch.shift) <= kTileBytes) ++batch.shift;
  batch.tile_rows = static_cast<int>(per_packet << batch.shift);
  with_word_type(word, [&]<class T>() {
    launch(context, "the narrow concat kernel", copy_narrow<T, Joining>,
           {ceil_div(whole.rows, batch.tile_rows), kThreads, batch.tile_pitch * 16 << batch.shift}, batch,
           reinterpret_cast<T*>(whole.data + pieces[0].start));
  });
}

template <bool Joining>
void copy_batches(const Context& context, const Whole& whole, std::span<const Piece> pieces) {
  const auto is_narrow = [&](const Piece& piece) {
    return piece.width < kNarrowBytes && whole.rows >= kWarp;
  };
  while (!pieces.empty()) {
    const bool narrow = is_narrow(pieces[0]);
    std::size_t count = 1;
    for (; count < smaller<std::size_t>(pieces.size(), kMostPieces) && is_narrow(pieces[count]) == narrow;
         ++count) {
      const Piece& next = pieces[count];
      const bool fits = next.start == pieces[count - 1].start + pieces[count - 1].width &&
                        next.start + next.width - pieces[0].start <= kTileRowBytes;
      if (narrow && !fits) break;
    }
    (narrow ? launch_narrow<Joining> : launch_wide<Joining>)(context, whole, pieces.first(count));
    pieces = pieces.subspan(count);
  }
}

template <bool Joining>
void copy_pieces(const Context& context, const View& whole, std::span<const View> views, int axis) {
  const int64_t size = size_of(whole.dtype);
  const int64_t step = whole.shape.product(axis + 1, whole.rank()) * size;
  std::vector<Piece> pieces;
  int64_t position = 0;
  for (const View& view : views) {
    if (view.defined && view.numel() > 0) {
      if (view.is_contiguous() && whole.is_contiguous()) {
        pieces.push_back({view.data(), position * step, view.shape[axis] * step});
      } else {
        View part = whole;
        part.shape = view.shape;
        part.offset += position * whole.strides[axis] * size;
        copy_view(context, Joining ? view : part, Joining ? part : view);
      }
    }
    position += view.shape[axis];
  }
  copy_batches<Joining>(context, {whole.data(), whole.shape.product(0, axis), position * step}, pieces);
}

}  // namespace

void concat(const KernelCall& call) {
  copy_pieces<true>(call.context, call.outputs[0], call.inputs, join_axis(call));
}

void split(const KernelCall& call) {
  copy_pieces<false>(call.context, call.inputs[0], call.outputs, join_axis(call));
}

}  // namespace sternway::cuda
