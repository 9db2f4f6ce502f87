#pragma once

#include <cstdint>

namespace sternway::cpu {

/// A two-level copy between buffers that do not overlap. Strides are in elements.
struct CopyPlane {
  const void* source;
  void* target;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t source_row_stride;
  std::int64_t source_column_stride;
  std::int64_t target_row_stride;
  std::int64_t target_column_stride;
  /// Write long contiguous rows past the cache.
  bool stream;
};

/// `rows` runs of `bytes` bytes, written in rising order. Strides are in bytes.
struct CopyRuns {
  const void* source;
  void* target;
  std::int64_t rows;
  std::int64_t bytes;
  std::int64_t source_stride;
  std::int64_t target_stride;
  bool stream;
};

/// A contiguous piece with one run of `bytes` in each row of a whole, `start` bytes into the row.
struct NarrowPiece {
  char* data;
  std::int64_t bytes;
  std::int64_t start;
  /// `bytes`, or more if that makes a move of fixed size and still ends within the row. What spills over is
  /// overwritten by the next piece of the whole, or by the next row of the piece.
  std::int64_t rounded;
};

/// In bytes: the widest row that a join can write past the cache, and the scratch that this takes.
inline constexpr std::int64_t kWidestStagedRow = 16 << 10;
inline constexpr std::int64_t kStageBytes = 9 * kWidestStagedRow;

/// Copies rows [first, end) between a whole and its pieces, which are in the order of their starts.
struct NarrowPieces {
  char* whole;
  std::int64_t row_bytes;
  const NarrowPiece* pieces;
  std::int64_t count;
  std::int64_t first;
  std::int64_t end;
  bool joins;
  /// Null, or `kStageBytes` of scratch for a join that is written past the cache.
  char* stage;
};

struct CopyLoops {
  /// By the base-2 logarithm of the element size.
  void (*copy_plane[5])(const CopyPlane& plane);
  void (*copy_runs)(const CopyRuns& runs);
  void (*copy_narrow_pieces)(const NarrowPieces& job);
  /// A thread that streamed must call this before another one reads the target.
  void (*finish_streaming)();
};

}  // namespace sternway::cpu
