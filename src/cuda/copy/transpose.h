#pragma once

#include "base/loop_nest.h"
#include "sternway/context.h"

namespace sternway::cuda {

/// For each matrix of a batch, target[row * row_stride + column] = source[start + row + column *
/// column_stride], or zero where that index is outside [0, source_count). This is a transposed copy, and
/// framing too.
struct Transposition {
  /// The offsets of each matrix in the target and in the source.
  LoopNest<2> batch;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  int64_t start = 0;
  int64_t source_count = INT64_MAX;

  /// Smaller matrices would leave most of a tile idle.
  bool fills_tiles() const {
    return rows >= 16 && columns >= 16 && column_stride > 0 && column_stride <= INT32_MAX;
  }
};

void transpose(const Context& context, const Transposition& shape, int64_t element_size, const void* source,
               void* target);

}  // namespace sternway::cuda
