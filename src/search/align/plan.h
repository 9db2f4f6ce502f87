#pragma once

// The sizes of one sequence's search, and the layout of its memory. The lattice has a cell for each frame and
// each position of the target; cpu/search/loops/align.h has a cell's states and their recursion.
//
//   positions ^          +-------+-------+-------+-------+    strip:  the positions of four vectors
//             |  strip 1 |       |       | tile  |       |    block:  64 frames
//             |          +-------+-------+-------+-------+    tile:   a strip over a block
//             |  strip 0 |       |       |       |       |    window: the blocks between two checkpoints
//             |          +-------+-------+-------+-------+    lane order: how a strip's arrays hold its
//             |          | block | block | block | block |            positions, as the loops' header says
//             |          |    window     |    window     |
//             +------------------------------------------> frames
#include <algorithm>
#include <cstddef>
#include <span>

#include "base/portable.h"
#include "cpu/search/loops/align.h"
#include "sternway/align.h"

namespace sternway::search::align {

/// One sequence and the places for its results.
struct Task {
  cpu::AlignFrames frames;
  DType dtype;
  int64_t blank;
  double wildcard_penalty;
  /// Each `token` is set on entry: a class, or else the wildcard.
  std::span<TokenSpan> spans;
  /// Padding included.
  std::span<int64_t> path;
  double* score;

  bool is_wildcard(int64_t token) const { return token < 0 || token >= frames.classes; }

  /// At most `count` frames, from `start` on.
  cpu::AlignFrames frames_from(int64_t start, int64_t count) const {
    cpu::AlignFrames part = frames;
    part.first = static_cast<const std::byte*>(frames.first) + start * frames.frame_stride * size_of(dtype);
    part.count = std::min(frames.count - start, count);
    return part;
  }
};

/// A search's arrays, all in one allocation.
struct Buffers {
  /// By frame: its peak, the best score of any class.
  double* peaks;
  /// By block, and once more: the sum of the peaks before it.
  double* peak_sums;
  /// One block's scores: a row for the blank, one for the wildcard, and one per class that the target uses.
  double* emissions;
  /// The blank's row for a class that the target does not use.
  std::int32_t* row_of_class;
  std::int32_t* class_of_row;
  /// The rows that are copied from the scores: all but the wildcard's.
  std::int32_t* gathered_rows;
  /// By position: its label's row, and that label's index in the target.
  std::int32_t* rows;
  std::int32_t* label_indices;
  /// By strip, in lane order, as `cpu::AlignTile` describes them.
  int64_t* row_starts;
  double* skips;
  double* entries;
  double* states;
  /// For one tile at a time, as described there too.
  double* edge;
  double* history;
  /// The states at the start of each window.
  double* checkpoints;
  /// The states and the edge that went into each tile of one window.
  double* tile_inputs;
};

struct Plan {
  explicit Plan(const Task& task);

  /// Points `buffers` into `memory`, unless that is null. Returns the bytes that they take.
  int64_t lay_out(std::byte* memory, Buffers& buffers) const;

  int64_t frames;
  int64_t classes;
  /// Without the wildcards. There is one position more, for the blank and the wildcard after the last label.
  int64_t labels = 0;
  bool has_wildcards = false;
  /// False if there are too few frames for the labels; there is then no lattice.
  bool fits = false;

  int64_t strip_positions = 0;
  int64_t strips = 0;
  /// The states of one strip.
  int64_t strip_states = 0;
  /// A whole number of blocks.
  int64_t window_frames = 0;
  int64_t windows = 0;
  /// The most strips that a path can cross within a window.
  int64_t window_strips = 0;
  /// How far the scouting pass looks on each side of the best strip; 0 if there is no such pass.
  int64_t scout_strips = 0;

  int64_t bytes = 0;
  /// An estimate in cells, as if no strip were dropped.
  double work = 0;
};

inline constexpr double kCellsPerNanosecond = 4;

/// Finding the peak of this many scores takes about as long as a cell.
inline constexpr int64_t kScoresPerCell = 2;

/// What a frame costs apart from its lattice and its scores, in cells.
inline constexpr int64_t kCellsPerFrame = 200;

}  // namespace sternway::search::align
