#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "base/check.h"
#include "base/portable.h"
#include "cpu/ctc/loops/table.h"

namespace sternway::cpu {

/// The route of exponents saves the forward states on every so many frames, and the total weight is measured
/// afresh there on the way back. Dividing by the total at the last frame would let rounding drift to 1e-5
/// over 20,000 frames.
inline constexpr int64_t kFramesPerAnchor = 64;

/// The memory of one sequence, placed in a block of `bytes`; with a null block it only measures.
///
/// The backward pass needs the emissions and forward label states of a segment of frames. One segment is the
/// whole sequence if that fits in `kWholeBytes`. Otherwise each is redone from a checkpoint, and memory is
/// sqrt(T) * L.
template <class C>
struct CtcWorkspace {
  static constexpr int64_t kWholeBytes = 24 << 20;

  /// The exponentials of a sequence's rows wait for the backward pass if they stay in L2. They may take more
  /// where picking out the target's classes would fetch much of each row a second time.
  static constexpr int64_t kKeptRowBytes = 256 << 10;
  static constexpr int64_t kKeptDenseRowBytes = 4 << 20;

  /// Each part has room for either route.
  CtcWorkspace(std::byte* block, int64_t lanes, int64_t frames, int64_t labels, int64_t classes,
               bool with_gradient, bool from_logits, bool streams, bool has_team)
      // With few classes, doing them all with frames in the lanes beats picking out the target's.
      : all_classes(classes <= std::min<int64_t>(2 * labels + 56, 256)),
        positions(round_up(labels + 1, 2 * lanes)),
        states_size(5 * positions),
        row_size(round_up(classes, 16) | 16),
        block_(block) {
    // This bounds every size below.
    checked_size("scratch", checked_size("scratch", frames, 256, 256 * kFramesPerAnchor),
                 positions + row_size);
    const int64_t most_slots = all_classes ? classes : std::min(labels + 1, classes);
    // Two numbers per state, and the ratio route's units.
    const int64_t kept_per_frame = 2 * positions + positions / (lanes >= 8 ? 4 : 2);
    const int64_t frame_bytes = (kept_per_frame + 2 * most_slots) * int64_t{sizeof(C)};
    const int64_t all_frames = round_up(frames, kFramesPerAnchor);
    segment_frames = all_frames * frame_bytes <= kWholeBytes
                         ? all_frames
                         : round_up(static_cast<int64_t>(std::sqrt(2.0 * static_cast<double>(frames))) + 1,
                                    kFramesPerAnchor);
    const int64_t kept_frames = with_gradient ? segment_frames : 0;
    const bool has_terms = !all_classes && with_gradient && (from_logits || streams);
    shares_rows = has_team && !all_classes && segment_frames >= frames;
    target_fills_rows = 64 * most_slots >= classes;
    const int64_t room = target_fills_rows ? kKeptDenseRowBytes : kKeptRowBytes;
    keeps_rows =
        has_terms && !streams && segment_frames >= frames && frames * row_size * int64_t{sizeof(C)} <= room;

    slot_of_position = take<std::int32_t>(positions);
    class_of_slot = take<std::int32_t>(labels + 1);
    skips = take<C>(2 * positions);
    slot_of_class = take<std::int32_t>(all_classes ? 0 : classes);
    row_shifts = take<C>(all_classes ? 0 : all_frames);
    row_sums = take<C>(all_classes ? 0 : all_frames);
    row_totals = take<C>(all_classes ? 0 : all_frames);
    shifts = take<C>(all_frames);
    sums = take<C>(all_frames);
    forward_states = take<C>(states_size);
    backward_states = take<C>(states_size);
    work = take<C>(2 * positions, lanes);
    posteriors = take<C>(most_slots, shares_rows ? all_frames : lanes);
    terms = has_terms ? take<C>(row_size, keeps_rows ? frames : 1) : nullptr;
    emissions = take<C>(2 * most_slots, std::max(kept_frames, lanes));
    kept = take<C>(kept_per_frame, kept_frames);
    anchors = take<C>(states_size, kept_frames / kFramesPerAnchor);
    checkpoints =
        take<C>(states_size, with_gradient && kept_frames < frames ? ceil_div(frames, kept_frames) : 0);
  }

  /// Of the tile that starts at `frame`.
  C* posteriors_at(int64_t frame, int slots) const { return posteriors + (shares_rows ? frame * slots : 0); }

  bool all_classes;
  /// The target may have one class in 64, which is a float in every fourth cache line.
  bool target_fills_rows;
  bool keeps_rows;
  /// The posteriors of all frames wait for the threads that write the rows.
  bool shares_rows;
  /// The labels and the last blank, in whole blocks.
  int64_t positions;
  int64_t states_size;
  /// An odd number of cache lines, so that the rows of a tile fall into different sets.
  int64_t row_size;
  int64_t segment_frames;
  int64_t bytes = 0;

  std::int32_t* slot_of_position;
  std::int32_t* class_of_slot;
  std::int32_t* slot_of_class;
  C* skips;
  /// By frame, from `emit`.
  C* shifts;
  C* sums;
  /// By frame, of whole rows, unless `all_classes`.
  C* row_shifts;
  C* row_sums;
  C* row_totals;
  C* forward_states;
  C* backward_states;
  C* work;
  C* posteriors;
  /// As in `RowTile`: of the current row, or of each with `keeps_rows`.
  C* terms;
  /// Of the current segment.
  C* emissions;
  C* kept;
  C* anchors;
  /// The forward states at the start of each segment.
  C* checkpoints;

 private:
  template <class T>
  T* take(int64_t count, int64_t times = 1) {
    T* const first = block_ != nullptr ? reinterpret_cast<T*>(block_ + bytes) : nullptr;
    bytes += round_up(count * times, 16) * int64_t{sizeof(T)};
    return first;
  }

  std::byte* block_;
};

}  // namespace sternway::cpu
