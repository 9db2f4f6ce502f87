#pragma once

// Decides how a sequence is taken, from its shape alone, and lays out its scratch memory. loops/table.h
// defines the terms. In order, each array from a new cache line:
//
//     | slots and classes | shifts and sums by frame | posteriors | exps | the route |
//
// The backward pass reads a segment's emissions and alpha. One segment is the whole sequence if that fits in
// `kSegmentBytes`. Otherwise each is recomputed from a checkpoint of alpha, and memory is sqrt(T) * L.
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/portable.h"
#include "cpu/ctc/loops/table.h"
#include "cpu/ctc/sequence.h"
#include "cpu/simd/instruction_set.h"

namespace sternway::cpu {

template <class T>
struct CtcWorkspace {
  using C = Compute<T>;
  static constexpr int64_t kSegmentBytes = 24 << 20;

  /// With a null `scratch` it only measures. The fields below are worked out in their order.
  CtcWorkspace(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch)
      : in(sequence), from_logits(options.from_logits), end(reinterpret_cast<std::uintptr_t>(scratch)) {}

  template <class Element>
  Element* take(std::uint64_t count) {
    return reinterpret_cast<Element*>(std::exchange(end, end + (count * sizeof(Element) + 63) / 64 * 64));
  }

  /// The posteriors of the tile that starts at `frame`, [slots, lanes].
  C* posteriors_at(int64_t frame) const { return posteriors + (shares_rows ? frame * lattice.slots : 0); }

  /// Fills in each position's slot, and completes the lattice's shape.
  void assign_slots(const CtcOptions& options) {
    std::int32_t* const slots = slot_of_position;
    const int64_t count = in.label_count;
    // Another thread could have changed a label since it was checked; it must still not index out of bounds.
    for (int64_t u = 0; u < count; ++u)
      slots[u] = static_cast<std::int32_t>(std::clamp<int64_t>(in.labels[u], 0, in.classes - 1));
    slots[count] = static_cast<std::int32_t>(blank_index(options, in.classes));
    if (!all_classes) lattice.slots = number_classes(slots, count + 1);
    // Label states past the last label never finish, so their emission does not matter.
    const int blank_slot = lattice.blank_slot = slots[count];
    std::fill(slots + count, slots + padded_positions, blank_slot);
  }

  /// Replaces each class by a slot, in order of first appearance, and returns how many there are.
  int number_classes(std::int32_t* labels_by_position, int64_t count) const {
    std::int32_t* const slot_of = slot_of_class;
    for (int64_t u = 0; u < count; ++u) slot_of[labels_by_position[u]] = -1;
    int slots = 0;
    for (int64_t u = 0; u < count; ++u) {
      std::int32_t& slot = slot_of[labels_by_position[u]];
      if (slot < 0) class_of_slot[slot = slots++] = labels_by_position[u];
      labels_by_position[u] = slot;
    }
    return slots;
  }

  const CtcSequence<T>& in;
  bool from_logits;
  /// The address after the arrays so far. The route goes after them all.
  std::uintptr_t end;
  const CtcLoops<T>& table = loops<CtcLoopSet>();
  int64_t lanes = table.lanes;

  /// A target that cannot fit needs no lattice, and a sequence without frames no row.
  int64_t labels = in.label_count <= in.frames ? in.label_count : 0;
  int64_t classes = in.frames > 0 ? in.classes : 1;
  int64_t padded_positions = round_up(labels + 1, 2 * lanes);
  /// An odd multiple of 16, so that the rows of a tile fall into different sets of the cache.
  int64_t exps_stride = round_up(classes, 16) | 16;
  /// Exceeds every size below and the route's, so its check for overflow covers them.
  int64_t bound = checked_size("scratch", checked_size("scratch", in.frames, 256, 256 * kFramesPerAnchor),
                               padded_positions + exps_stride);
  int64_t padded_frames = round_up(in.frames, kFramesPerAnchor);

  /// Every class has a slot. With few classes, taking them all beats picking out the target's.
  bool all_classes = classes <= std::min<int64_t>(2 * labels + 56, 256);
  int64_t most_slots = all_classes ? classes : std::min(labels + 1, classes);
  /// A saved frame takes two numbers for each position and slot, and a few for the ratio route's scales.
  int64_t frame_bytes =
      (2 * (padded_positions + most_slots) + padded_positions / (lanes >= 8 ? 4 : 2)) * sizeof(C);
  int64_t segment_frames =
      padded_frames * frame_bytes <= kSegmentBytes
          ? padded_frames
          : round_up(static_cast<int64_t>(std::sqrt(2.0 * in.frames)) + 1, kFramesPerAnchor);
  bool one_segment = segment_frames >= in.frames;
  /// Several threads write the rows after the backward pass, so all tiles' posteriors are kept for them.
  bool shares_rows = in.row_threads != nullptr && !all_classes && one_segment;

  /// The target may have one class in 64, which is a float in every fourth cache line of a row.
  bool target_is_dense = 64 * most_slots >= classes;
  bool has_exps = !all_classes && in.grad != nullptr && (from_logits || in.streams);
  /// Each row's exponentials wait for the gradient if they all stay in L2. They may take more for a dense
  /// target, where picking out its classes would fetch much of each row a second time.
  bool keeps_exps = has_exps && !in.streams && one_segment &&
                    in.frames * exps_stride * int64_t{sizeof(C)} <= (target_is_dense ? 4 << 20 : 256 << 10);

  std::int32_t* slot_of_position = take<std::int32_t>(padded_positions);
  std::int32_t* class_of_slot = take<std::int32_t>(labels + 1);
  std::int32_t* slot_of_class = take<std::int32_t>(all_classes ? 0 : classes);
  /// Over whole rows, as in `RowTile`.
  C* row_shifts = take<C>(all_classes ? 0 : padded_frames);
  C* row_sums = take<C>(all_classes ? 0 : padded_frames);
  C* exp_sums = take<C>(all_classes ? 0 : padded_frames);
  /// Over the slots, as in `ScoreTile`.
  C* shifts = take<C>(padded_frames);
  C* sums = take<C>(padded_frames);
  C* posteriors = take<C>(most_slots * (shares_rows ? padded_frames : lanes));
  C* exps = has_exps ? take<C>(exps_stride * (keeps_exps ? in.frames : 1)) : nullptr;

  /// `slots` is an upper bound, and `blank_slot` unknown, until the solver has assigned the slots.
  LatticeShape lattice{.frames = in.frames,
                       .labels = labels,
                       .slots = static_cast<int>(most_slots),
                       .blank_slot = 0,
                       .slot_of_position = slot_of_position,
                       .saved_frames = in.grad != nullptr ? segment_frames : 0};
};

}  // namespace sternway::cpu
