#pragma once

// Softmax and its relatives work on slices: the elements that differ only in the reduced axes.
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

enum class SliceOp : std::uint8_t {
  softmax,
  log_softmax,
  logsumexp,
  logsumexp_grad,
  softmax_grad,
  log_softmax_grad,
};
inline constexpr int kSliceOps = 6;

/// A slice too long for the cache is cut into chunks. Each is measured, the measures are merged, and each is
/// then finished with the merged ones.
enum class Phase : std::uint8_t { whole, measure, finish };

/// Slices that lie either along the lines of memory (rows) or across them (columns). Strides are between
/// lines, in elements.
struct SliceBlock {
  /// The first input, the upstream gradient if there is one, and the result, which may be either input. The
  /// result of logsumexp and the upstream gradient of logsumexp_grad have one element per slice, contiguous.
  const void* x;
  const void* g;
  void* y;
  std::int64_t x_stride;
  std::int64_t g_stride;
  std::int64_t y_stride;
  std::int64_t slices;
  std::int64_t length;
  /// For columns, how far ahead the next block of x lies.
  std::int64_t x_ahead;
  /// Holds exponentials between passes, in the compute type: the block with its lines padded to 16 elements,
  /// though rows need no more than `kCachedElements` or one line, whichever is larger.
  void* cache;
  /// One per slice, in the compute type: written by `measure` and read by `finish`.
  void* maxima;
  void* sums;
  Phase phase;
  bool safe;
  /// The result is no input, and is large enough to be written past the cache where its lines suit that.
  bool streams = false;
  /// The result is no input, so it may take the place of `cache`.
  bool result_is_apart = false;
};

inline constexpr std::int64_t kLongestShortRow = 256;
inline constexpr std::int64_t kCachedElements = 16 * kLongestShortRow;
inline constexpr std::int64_t kMostColumns = 512;

/// Columns need from `vector_bytes` of the compute type to `kMostColumns` slices; rows take any block.
enum class SliceForm : std::uint8_t { rows, columns };

using SliceLoop = void (*)(const SliceBlock& block);

template <SliceForm Form>
struct SliceLoops {
  int vector_bytes;
  /// By operator, then by place in `kFloatingDTypes`.
  SliceLoop table[kSliceOps * kFloatingDTypes.size()];

  SliceLoop of(SliceOp op, DType dtype) const {
    return table[static_cast<std::size_t>(op) * kFloatingDTypes.size() + floating_index(dtype)];
  }
};

}  // namespace sternway::cpu
