#include "cpu/copy/loops/copy.h"

#include "cpu/copy/loops/transposition.h"
#include "cpu/simd/streaming.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

/// From here on the C library's copy repays its call.
constexpr int64_t kLibraryCopyBytes = 4096;
/// Shorter runs have too few whole cache lines to stream.
constexpr int64_t kStreamedRunBytes = 512;

template <class Move>
STERNWAY_INLINE void for_each_run(const CopyRuns& runs, const Move& move) {
  const auto [source, target, rows, bytes, source_stride, target_stride, stream] = runs;
#pragma GCC unroll 4
  for (int64_t row = 0; row < rows; ++row) {
    move(static_cast<char*>(target) + row * target_stride,
         static_cast<const char*>(source) + row * source_stride);
  }
}

/// Runs of up to 2 * `Size` - 1 bytes take one move of fixed size, or two that overlap.
template <int Size>
STERNWAY_INLINE void copy_short_runs(const CopyRuns& runs) {
  const int64_t rest = runs.bytes - Size;
  if (rest == 0) {
    for_each_run(runs, [](char* to, const char* from) { std::memcpy(to, from, Size); });
  } else if constexpr (Size > 1) {
    if (rest < 0) return copy_short_runs<Size / 2>(runs);
    for_each_run(runs, [rest](char* to, const char* from) {
      store_bits(to, load_bits<Vector<char, Size>>(from));
      store_bits(to + rest, load_bits<Vector<char, Size>>(from + rest));
    });
  }
}

/// Asks for the source that lies `ahead`, since a concat has more streams than the hardware follows.
void stream_run(char* to, const char* from, int64_t bytes, int64_t ahead) {
  int64_t done = bytes_to_next_line(to);
  copy_few_bytes<kCacheLineBytes / 2, 1>(to, from, done);
  for (; done + kCacheLineBytes <= bytes; done += kCacheLineBytes) {
    prefetch(from, done + ahead);
    stream_line(to + done, from + done);
  }
  copy_few_bytes<kCacheLineBytes / 2, 1>(to + done, from + done, bytes - done);
}

void copy_runs(const CopyRuns& runs) {
  using Bytes = Vector<char>;
  const int64_t bytes = runs.bytes;
  if (bytes < 2 * kVectorBytes) return copy_short_runs<kVectorBytes>(runs);
  if (runs.stream && bytes >= kStreamedRunBytes) {
    const int64_t ahead = bytes <= kLibraryCopyBytes ? runs.source_stride : 2048;
    return for_each_run(runs, [=, next = runs.target_stride](char* to, const char* from) {
      prefetch_shared_line(to, next + bytes);
      stream_run(to, from, bytes, ahead);
    });
  }
  if (bytes >= kLibraryCopyBytes) {
    return for_each_run(runs, [bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
  }
  const int64_t next_source = runs.source_stride;
  const int64_t next_target = runs.target_stride;
  for_each_run(runs, [=](char* to, const char* from) {
    const auto move_two = [&](int64_t at) {
      store_bits(to + at, load_bits<Bytes>(from + at));
      store_bits(to + at + kVectorBytes, load_bits<Bytes>(from + at + kVectorBytes));
    };
    const int64_t last = bytes - 2 * kVectorBytes;
    for (int64_t at = 0; at < last; at += 2 * kVectorBytes) {
      prefetch(from, next_source + at);
      prefetch(to, next_target + at);
      move_two(at);
    }
    move_two(last);
  });
}

/// Copies `Rows` rows of each piece from `row` on. `whole` is where those rows of the whole are. Many pieces
/// are more streams than the hardware follows, so each visit prefetches as much as it moves. For each such
/// cache line it calls `each_line` with an offset in `whole`.
template <bool Joins, int Rows, class Line>
STERNWAY_INLINE void visit_pieces(const NarrowPieces& given, int64_t row, char* whole,
                                  const Line& each_line) {
  const NarrowPieces job = given;
  const int64_t stride = job.row_bytes;
  for (int64_t i = 0; i < job.count; ++i) {
    const auto [data, bytes, start, rounded] = job.pieces[i];
    char* const own = data + row * bytes;
    for (int64_t at = 0; Rows > 1 && at < Rows * bytes; at += kCacheLineBytes) {
      prefetch(own, 2 * Rows * bytes + at);
      each_line(Rows * (stride + start) + at);
    }
    const int64_t moved = Rows > 1 ? rounded : bytes;
    const CopyRuns runs = Joins ? CopyRuns{own, whole + start, Rows, moved, bytes, stride, false}
                                : CopyRuns{whole + start, own, Rows, moved, stride, bytes, false};
    if (moved < 2 * kVectorBytes) {
      copy_short_runs<kVectorBytes>(runs);
    } else {
      copy_runs(CopyRuns(runs));
    }
  }
}

template <bool Joins, int Rows>
void visit_pieces(const NarrowPieces& job, int64_t row) {
  char* const whole = job.whole + row * job.row_bytes;
  visit_pieces<Joins, Rows>(job, row, whole, [whole](int64_t ahead) { prefetch(whole, ahead); });
}

/// Joins all but the last few rows past the cache. Returns the first row that is left.
template <int Rows>
int64_t stream_joined_rows(const NarrowPieces& job) {
  const int64_t block_bytes = Rows * job.row_bytes;
  StagedStream stream(job.whole + job.first * job.row_bytes, job.stage,
                      StagedStream::buffer_bytes(block_bytes));
  int64_t row = job.first;
  for (; row + Rows < job.end; row += Rows)
    visit_pieces<true, Rows>(job, row, stream.next_block<char>(block_bytes),
                             [&](int64_t) { stream.drain(kCacheLineBytes); });
  stream.finish();
  return row;
}

/// A block should fit L1. Within that, more rows spread the cost of each visit to a piece.
int64_t stream_joined_rows(const NarrowPieces& job) {
  static_assert(StagedStream::buffer_bytes(4 * kWidestStagedRow) <= kStageBytes);
  if (job.row_bytes < 128) return stream_joined_rows<64>(job);
  if (job.row_bytes <= 1024) return stream_joined_rows<32>(job);
  return job.row_bytes <= 2048 ? stream_joined_rows<16>(job) : stream_joined_rows<4>(job);
}

/// Every piece visits a few rows in turn, which stay in L1 meanwhile. Nothing may spill from the last row.
template <bool Joins>
void visit_rows(const NarrowPieces& job) {
  int64_t row = job.stage != nullptr ? stream_joined_rows(job) : job.first;
  for (; job.row_bytes < 128 && row + 64 < job.end; row += 64) visit_pieces<Joins, 64>(job, row);
  for (; job.row_bytes < 2048 && row + 16 < job.end; row += 16) visit_pieces<Joins, 16>(job, row);
  for (; row + 8 < job.end; row += 8) visit_pieces<Joins, 8>(job, row);
  for (; row < job.end; ++row) visit_pieces<Joins, 1>(job, row);
}

void copy_narrow_pieces(const NarrowPieces& job) { (job.joins ? visit_rows<true> : visit_rows<false>)(job); }

/// With a constant stride, the compiler turns this into shuffles.
template <int Stride, class Word>
void gather_every(const Word* __restrict source, Word* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = source[i * Stride];
}

template <class Word>
void copy_line(const Word* source, int64_t source_stride, Word* target, int64_t target_stride,
               int64_t count) {
  if (target_stride == 1) {
    if (source_stride == 2) return gather_every<2>(source, target, count);
    if (source_stride == 3) return gather_every<3>(source, target, count);
    if (source_stride == -1) return gather_every<-1>(source, target, count);
    if (source_stride == 0) return gather_every<0>(source, target, count);
  }
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) target[i * target_stride] = source[i * source_stride];
}

template <class Word>
void copy_plane(const CopyPlane& plane) {
  constexpr int64_t kSize = sizeof(Word);
  const auto [from, to, rows, columns, source_row, source_column, target_row, target_column, stream] = plane;
  const auto* const source = static_cast<const Word*>(from);
  auto* const target = static_cast<Word*>(to);
  if (target_column == 1 && source_column == 1) {
    return copy_runs({from, to, rows, columns * kSize, source_row * kSize, target_row * kSize, stream});
  }
  if (target_column == 1 && source_row == 1 &&
      try_transpose(Transposition<Word>{source, target, columns, rows, source_column, target_row})) {
    return;
  }

  // The longer side goes innermost, in pieces that the other side finds in the cache.
  constexpr int64_t kPiece = 1024;
  if (columns >= 8 || columns >= rows) {
    const int64_t piece = rows > 1 && rows < 8 ? kPiece : columns;
    for (int64_t first = 0; first < columns; first += piece) {
      for (int64_t row = 0; row < rows; ++row) {
        copy_line(source + row * source_row + first * source_column, source_column,
                  target + row * target_row + first * target_column, target_column,
                  min(piece, columns - first));
      }
    }
  } else {
    for (int64_t first = 0; first < rows; first += kPiece) {
      for (int64_t column = 0; column < columns; ++column) {
        copy_line(source + first * source_row + column * source_column, source_row,
                  target + first * target_row + column * target_column, target_row,
                  min(kPiece, rows - first));
      }
    }
  }
}

constexpr CopyLoops kLoops{{copy_plane<std::uint8_t>, copy_plane<std::uint16_t>, copy_plane<std::uint32_t>,
                            copy_plane<std::uint64_t>, copy_plane<Wide>},
                           copy_runs,
                           copy_narrow_pieces,
                           finish_streaming};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const CopyLoops& compiled_loops<CopyLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
