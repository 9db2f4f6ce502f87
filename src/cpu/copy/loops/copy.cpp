#include "cpu/copy/loops/copy.h"

#include "cpu/simd/streaming.h"
#include "cpu/simd/transpose.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

/// From here on the C library's copy repays its call.
constexpr int64_t kLibraryCopyBytes = 4096;
/// Shorter runs have too few whole cache lines to stream.
constexpr int64_t kStreamedRunBytes = 512;
/// Source lines per pass of a transpose: few enough to stay in L2, and enough to write long runs.
constexpr int64_t kTransposedLines = 1024;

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

/// Many pieces are more streams than the hardware follows, so each visit asks for as much memory as it moves.
template <bool Joins, int Rows>
void visit_pieces(const NarrowPieces& given, int64_t row) {
  const NarrowPieces job = given;
  const int64_t stride = job.row_bytes;
  char* const whole = job.whole + row * stride;
  for (int64_t i = 0; i < job.count; ++i) {
    const auto [data, bytes, start, rounded] = job.pieces[i];
    char* const own = data + row * bytes;
    for (int64_t at = 0; Rows > 1 && at < Rows * bytes; at += kCacheLineBytes) {
      prefetch(own, 2 * Rows * bytes + at);
      prefetch(whole, Rows * (stride + start) + at);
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

/// Every piece visits a few rows in turn, which stay in L1 meanwhile. Nothing may spill from the last row.
template <bool Joins>
void visit_rows(const NarrowPieces& job) {
  int64_t row = job.first;
  for (; job.row_bytes < 128 && row + 64 < job.end; row += 64) visit_pieces<Joins, 64>(job, row);
  for (; job.row_bytes < 2048 && row + 16 < job.end; row += 16) visit_pieces<Joins, 16>(job, row);
  for (; row + 8 < job.end; row += 8) visit_pieces<Joins, 8>(job, row);
  for (; row < job.end; ++row) visit_pieces<Joins, 1>(job, row);
}

void copy_narrow_pieces(const NarrowPieces& job) { (job.joins ? visit_rows<true> : visit_rows<false>)(job); }

/// target[i * target_stride + line] = source[line * source_stride + i] for i below `width`.
template <class Word>
struct Transposition {
  const Word* source;
  Word* target;
  int64_t lines;
  int64_t width;
  int64_t source_stride;
  int64_t target_stride;
};

/// One block from each of the lines that lie `stride` apart. Loading them in place saves the shuffles that
/// cross blocks.
template <class V, class Word>
STERNWAY_INLINE V load_blocks(const Word* source, int64_t stride) {
  if constexpr (sizeof(V) <= 16) {
    return load_bits<V>(source);
  } else {
    using Half = Vector<Word, kLanesOf<V> / 2>;
    return join_halves(load_blocks<Half>(source, stride),
                       load_blocks<Half>(source + sizeof(Half) / 16 * stride, stride));
  }
}

/// Transposes `Blocks` blocks of each line into whole target rows, `Lines` lines at a time; the last step
/// overlaps the one before.
template <int Lines, int Blocks, class Word>
[[gnu::noinline]] void transpose_strip(const Word* source, int64_t source_stride, Word* target,
                                       int64_t target_stride, int64_t lines) {
  using V = Vector<Word, Lines>;
  constexpr int kBlock = kBlockLanes<V>;
  // One strip in each cache line asks for the next line of each source line.
  const bool looks_ahead =
      reinterpret_cast<std::uintptr_t>(source) % kCacheLineBytes < Blocks * kBlock * sizeof(Word);
  for (int64_t step = 0; step < lines; step += Lines) {
    const int64_t line = min(step, lines - Lines);
    const Word* const from = source + line * source_stride;
    Word* const to = target + line;
    STERNWAY_UNROLL
    for (int i = 0; i < Blocks * kBlock; i += kBlock) {
      V tile[kBlock];
      STERNWAY_UNROLL
      for (int k = 0; k < kBlock; ++k)
        tile[k] = load_blocks<V>(from + k * source_stride + i, kBlock * source_stride);
      transpose_blocks(tile);
      STERNWAY_UNROLL
      for (int k = 0; k < kBlock; ++k) store_bits(to + (i + k) * target_stride, tile[k]);
    }
    if (looks_ahead) {
      STERNWAY_UNROLL
      for (int k = 0; k < Lines; ++k) prefetch(from, k * source_stride + kCacheLineBytes / sizeof(Word));
    }
    // The next strip's rows are too many and too short for the hardware to fetch ahead.
    if (step * sizeof(Word) % kCacheLineBytes == 0) {
      STERNWAY_UNROLL
      for (int k = 0; k < Blocks * kBlock; ++k) prefetch(to, (Blocks * kBlock + k) * target_stride);
    }
  }
}

template <int Lines, class Word>
void transpose_tiles(const Transposition<Word>& job) {
  constexpr int kBlock = kBlockLanes<Vector<Word, Lines>>;
  // A strip fills no more target rows at once than the cache has ways.
  constexpr int kBlocks = kBlock < 8 ? 8 / kBlock : 1;
  for (int64_t first = 0; first < job.lines; first += kTransposedLines) {
    const int64_t line = min(first, job.lines - Lines);
    const int64_t lines = min(kTransposedLines, job.lines - line);
    const auto transpose_at = [&](int64_t i, auto strip) {
      strip(job.source + line * job.source_stride + i, job.source_stride,
            job.target + i * job.target_stride + line, job.target_stride, lines);
    };
    int64_t i = 0;
    for (; i + kBlocks * kBlock <= job.width; i += kBlocks * kBlock)
      transpose_at(i, transpose_strip<Lines, kBlocks, Word>);
    for (; i < job.width; i += kBlock)
      transpose_at(min(i, job.width - kBlock), transpose_strip<Lines, 1, Word>);
  }
}

/// An element of complex128.
struct Wide {
  std::uint64_t halves[2];
};

/// Each of these fills a block, so nothing is shuffled. A strip takes a cache line of each source line.
bool try_transpose(const Transposition<Wide>& given) {
  constexpr int kStrip = kCacheLineBytes / sizeof(Wide);
  const auto [source, target, lines, width, source_stride, target_stride] = given;
  if (width < kStrip) return false;
  for (int64_t first = 0; first < lines; first += kTransposedLines) {
    const int64_t end = min(first + kTransposedLines, lines);
    for (int64_t step = 0; step < width; step += kStrip) {
      const int64_t i = min(step, width - kStrip);
      for (int64_t line = first; line < end; ++line) {
        const Wide* const from = source + line * source_stride + i;
        prefetch(from, 2 * kStrip - 1);
        prefetch(target, (i + kStrip + line % kStrip) * target_stride + line);
        STERNWAY_UNROLL
        for (int k = 0; k < kStrip; ++k) target[(i + k) * target_stride + line] = from[k];
      }
    }
  }
  return true;
}

// With a constant stride, the compiler turns these two into shuffles.
template <int Stride, class Word>
void gather_every(const Word* __restrict source, Word* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] = source[i * Stride];
}

template <int Lines, class Word>
void interleave_lines(const Word* __restrict source, int64_t stride, Word* __restrict target, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    for (int line = 0; line < Lines; ++line) target[i * Lines + line] = source[line * stride + i];
  }
}

/// False if the shape is too thin for any vector loop.
template <class Word>
bool try_transpose(const Transposition<Word>& job) {
  constexpr int kBlock = kBlockLanes<Vector<Word>>;
  if (job.width >= kBlock && job.lines >= kLanes<Word>) {
    transpose_tiles<kLanes<Word>>(job);
  } else if (job.width >= kBlock && job.lines >= kBlock) {
    transpose_tiles<kBlock>(job);
  } else if (job.width >= 4 && job.lines >= 4) {
    transpose_tiles<(kBlock < 4 ? kBlock : 4)>(job);
  } else if (job.lines == 2 && job.target_stride == 2) {
    interleave_lines<2>(job.source, job.source_stride, job.target, job.width);
  } else if (job.lines == 3 && job.target_stride == 3) {
    interleave_lines<3>(job.source, job.source_stride, job.target, job.width);
  } else {
    return false;
  }
  return true;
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
