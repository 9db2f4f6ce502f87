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

struct CopyLoops {
  /// By the base-2 logarithm of the element size.
  void (*copy_plane[4])(const CopyPlane& plane);
  void (*copy_runs)(const CopyRuns& runs);
  /// A thread that streamed must call this before another one reads the target.
  void (*finish_streaming)();
};

}  // namespace sternway::cpu
