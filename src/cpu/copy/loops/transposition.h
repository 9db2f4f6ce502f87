#pragma once

// Copies whose source and target are contiguous along different axes.
#include "cpu/simd/memory.h"
#include "cpu/simd/transpose.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Source lines per pass of a transpose: few enough to stay in L2, and enough to write long runs.
inline constexpr int64_t kTransposedLines = 1024;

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
inline bool try_transpose(const Transposition<Wide>& given) {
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

/// With a constant number of lines, the compiler turns this into shuffles.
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

}  // namespace sternway::cpu::STERNWAY_ISA
