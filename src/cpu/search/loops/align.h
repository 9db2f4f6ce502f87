#pragma once

// The Viterbi recursion of CTC, a tile at a time. Position i of a target has a blank state, a wildcard state
// and then its label. With every value on the right taken from the frame before:
//
//   arrived     = max(blank[i], label[i - 1])
//   blank[i]    = arrived + the blank's score
//   wildcard[i] = max(wildcard[i], arrived + entry[i]) + the wildcard's score
//   label[i]    = max(label[i], wildcard[i], blank[i], label[i - 1] + skip[i]) + the label's score
//
// A strip is as many positions as four vectors hold, and a block is 64 frames. A tile is a strip over a
// block, and its states stay in registers throughout. A strip's arrays are in lane order: a lane holds
// consecutive positions, so that only the first vector needs a value from another lane. With two lanes:
//
//   vector     0       1       2       3
//   position   0  4    1  5    2  6    3  7
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

inline constexpr int kAlignBlockFrames = 64;
inline constexpr int kAlignStripVectors = 4;

/// The emission table has a row of a block's frames per class. The padding spreads rows over the cache's
/// sets.
inline constexpr int kAlignRowStride = kAlignBlockFrames + 8;
inline constexpr int kAlignBlankRow = 0;
inline constexpr int kAlignWildcardRow = 1;

/// The order of a strip's arrays of states. The last is left out if the target has no wildcard.
enum AlignState : int { kLabelState, kBlankState, kWildcardState };

struct AlignTile {
  const double* emissions;
  /// In lane order: where the label's row starts in `emissions`.
  const std::int64_t* row_starts;
  /// In lane order: 0, or -inf if the label equals the one before and so must follow a blank.
  const double* skips;
  /// In lane order: minus the cost of entering the wildcard, or -inf where there is none.
  const double* entries;
  /// The strip's states before the first frame; `advance` leaves those after the last.
  double* states;
  /// By frame: the last label state of the strip below, before that frame; `advance` leaves this strip's.
  double* edge;
  std::int64_t frames;
  /// Only for `record`, which stores the states before each frame here and changes nothing else.
  double* history;
};

/// Frames of scores. Strides are in elements.
struct AlignFrames {
  const void* first;
  std::int64_t count;
  std::int64_t classes;
  std::int64_t frame_stride;
  std::int64_t class_stride;
};

struct AlignLoops {
  /// Both take a tile through its frames.
  struct Recursion {
    void (*advance)(const AlignTile& tile);
    void (*record)(const AlignTile& tile);
  };

  struct Reader {
    /// The largest score of each frame, or NaN if it has one.
    void (*find_peaks)(const AlignFrames& frames, double* peaks);
    /// Fills the `count` rows of `emissions` that `rows` lists, each from its class.
    void (*gather)(const AlignFrames& frames, const std::int32_t* class_of_row, const std::int32_t* rows,
                   std::int64_t count, double* emissions);
  };

  int lanes;
  Recursion plain;
  Recursion with_wildcards;
  /// In the order of `kFloatingDTypes`.
  Reader readers[kFloatingDTypes.size()];

  const Reader& reader(DType dtype) const { return readers[floating_index(dtype)]; }
};

}  // namespace sternway::cpu
