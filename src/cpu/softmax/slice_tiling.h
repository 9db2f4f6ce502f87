#pragma once

// Cuts the slices of a tensor into tiles that fit the cache. The cuts depend on shape and strides alone, so
// the bits of a result do not depend on the number of threads.
#include "base/loop_nest.h"

namespace sternway::cpu {

/// The views of a slice operator, as `SliceBlock` names them.
enum Operand : int { kX, kG, kY };
inline constexpr int kOperands = 3;

/// One tile's share of some loops.
struct Window {
  int64_t count = 1;
  int64_t extent[kMaxRank];
  /// The elements of a window are numbered; this is how far a step of each loop moves that number.
  int64_t numbering[kMaxRank];
  int64_t offset[kOperands] = {};
};

/// Loops that are cut into windows of one size, except at the far edges.
struct CutLoops {
  LoopNest<kOperands> nest;
  int64_t extent[kMaxRank];
  int64_t windows;
  /// The elements of a full window.
  int64_t count;
  /// Number the outermost loop fastest.
  bool reversed = false;

  CutLoops(const Dims& shape, const std::array<const Dims*, kOperands>& strides, AxisMask axes)
      : nest(plan_loops<kOperands>(shape, strides, axes)) {}

  /// Chooses windows of at most `most` elements, from the innermost loop out.
  void cut(int64_t most);
  Window window(int64_t index) const;
};

class SliceTiling {
 public:
  /// `lanes` is the number of slices that fill a vector.
  SliceTiling(const Dims& shape, const std::array<const Dims*, kOperands>& strides, AxisMask axes, int lanes);

  /// Over the slices, and along each. With more than one window along them, they are done in chunks.
  CutLoops across;
  CutLoops along;
  /// Whether a tile that has enough slices gives each a lane.
  bool columns;
};

}  // namespace sternway::cpu
