#pragma once

// Where the loop for a group of short sequences (group.h) keeps its exponentials and its lattice.
#include "cpu/ctc/loops/group.h"
#include "cpu/ctc/loops/routes.h"

namespace sternway::cpu::STERNWAY_ISA {

inline constexpr int kMembers = kLanes<double>;
static_assert(kMembers <= kLargestGroup);

/// A float or an integer for each member.
using EachFloat = Vector<float, kMembers>;
using EachInt = IntsOf<EachFloat>;

/// The forward pass takes each of its steps for so many frames. It is even, since the lattice takes pairs.
inline constexpr int kBatchFrames = 8;

/// One frame's exponentials: the members' rows, and after them a cell for each member's missing labels.
/// A row's last vector holds its last classes, so it repeats some of the vector before.
class FrameCells {
 public:
  static constexpr int kWidth = kLanes<float>;

  STERNWAY_INLINE explicit FrameCells(int64_t classes)
      : last_vector((classes - 1) / kWidth * kWidth), last_classes(max<int64_t>(classes - kWidth, 0)) {}

  STERNWAY_INLINE int64_t row(int member) const { return member * (last_vector + kWidth); }
  STERNWAY_INLINE int64_t missing_labels() const { return row(kMembers); }
  STERNWAY_INLINE int64_t size() const { return missing_labels() + kWidth; }

  STERNWAY_INLINE int64_t of_class(int member, int64_t label) const {
    return row(member) + label + (label < last_classes ? 0 : last_vector - last_classes);
  }

  /// Where the last vector starts in a row of cells, and in a row of scores.
  int64_t last_vector;
  int64_t last_classes;
};

/// Where each member's emission of one state is among a frame's cells.
struct Emitter {
  STERNWAY_INLINE EachFloat gather(const float* cells) const {
    const auto pick = [&]<int... M>(std::integer_sequence<int, M...>) __attribute__((always_inline)) {
      return EachFloat{cells[at[M]]...};
    };
    return pick(std::make_integer_sequence<int, kMembers>());
  }

  STERNWAY_INLINE void add(float* cells, EachFloat amounts) const {
    STERNWAY_UNROLL
    for (int member = 0; member < kMembers; ++member) cells[at[member]] += amounts[member];
  }

  std::uint32_t at[kMembers];
};

struct Position {
  /// Alpha on the way forward, and beta on the way back.
  Doubles blank;
  Doubles label_beta;
  /// 1 where a path may come straight from the label before.
  Doubles skip;
  Emitter label;
};

/// What all positions share in a frame.
struct FrameSums {
  EachFloat sum;
  /// The blank's emission, and what turns a label's cell into its emission.
  EachFloat blank;
  EachFloat label_scale;
};

/// The arrays of a group. Without a gradient, each batch of frames overwrites the last.
struct GroupMemory {
  STERNWAY_INLINE GroupMemory(const GroupShape& group, std::uintptr_t address)
      : shape(group), arena{address} {}

  STERNWAY_INLINE int64_t index(int64_t frame) const { return frame & frame_mask; }
  STERNWAY_INLINE float* cells_at(int64_t frame) const { return exps + index(frame) * cells.size(); }
  /// The labels' alpha before a frame. Two zeros follow the last that a path can have reached.
  STERNWAY_INLINE Doubles* alpha_before(int64_t frame) const {
    return alpha + index(frame) * (shape.labels + 2);
  }
  STERNWAY_INLINE EachFloat* emissions_at(int64_t frame) const {
    return emissions + index(frame) * shape.labels;
  }

  GroupShape shape;
  Arena arena;
  FrameCells cells{shape.classes};
  int64_t frame_mask = shape.has_grad ? -1 : kBatchFrames - 1;
  int64_t frames = shape.has_grad ? shape.frames : kBatchFrames;
  Position* positions = arena.take<Position>(shape.labels + 1);
  FrameSums* sums = arena.take<FrameSums>(frames);
  float* exps = arena.take<float>(frames * cells.size());
  Doubles* alpha = arena.take<Doubles>((frames + 1) * (shape.labels + 2));
  EachFloat* emissions = arena.take<EachFloat>(frames * shape.labels);
};

}  // namespace sternway::cpu::STERNWAY_ISA
