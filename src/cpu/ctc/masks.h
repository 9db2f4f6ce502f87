#pragma once

// Keeps a lattice whose every path crosses a mask, such as -1e9, on the exponent route.
//
// Where all masks are about the same number, a path's score is that number times the masks that it crosses,
// plus a rest of ordinary size. Only the paths with the fewest masks have any weight, and that stays so for
// any number that outweighs the differences between rests. So the lattice runs with the smallest such number.
// Its total then tells how many masks those paths cross, and their true size goes back into the loss.
#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>

#include "cpu/ctc/loops/table.h"

namespace sternway::cpu {

/// Takes in the scores of a sequence's slots, frame by frame.
class MaskSurvey {
 public:
  void add(double score) {
    if (score >= kHighestMask) {
      frame_low_ = std::min(frame_low_, score);
      frame_high_ = std::max(frame_high_, score);
    } else if (score > -INFINITY) {
      lowest_mask_ = std::min(lowest_mask_, score);
      highest_mask_ = std::max(highest_mask_, score);
    }
  }

  void end_frame() {
    lows_ += std::exchange(frame_low_, 0);
    highs_ += std::exchange(frame_high_, 0);
    ++frames_;
  }

  /// Empty if there is no mask, or if the masks or the other scores differ too much.
  std::optional<MaskShift> shift() const {
    if (lowest_mask_ > highest_mask_) return {};
    const double lowest_rest = lows_ + frames_ * (lowest_mask_ - highest_mask_);
    // A multiple of 64 adds to a mask's rest without rounding.
    const double depth = 64 * std::ceil((highest_rest() - lowest_rest) / 64 + 2);
    if (-depth < kHighestMask) return {};
    return MaskShift{.from = highest_mask_, .to = -depth};
  }

  /// The true logarithm of the total weight, from that under `moved`. Both are relative to `shifts`.
  template <class C>
  double restored(const MaskShift& moved, double log_total, std::span<const C> shifts) const {
    double rest = log_total;
    for (const C shift : shifts) rest += shift < kHighestMask ? shift - moved.from : shift;
    const double masks = std::floor((highest_rest() + 64 - rest) / -moved.to);
    return log_total + masks * (moved.from - moved.to);
  }

 private:
  /// Of all paths together, which number at most 3 to the power of the frames.
  double highest_rest() const { return highs_ + frames_ * std::log(3.0); }

  double frames_ = 0;
  /// The range of the scores that are no masks, with 0: in this frame, and summed over those before.
  double frame_low_ = 0;
  double frame_high_ = 0;
  double lows_ = 0;
  double highs_ = 0;
  double lowest_mask_ = INFINITY;
  double highest_mask_ = -INFINITY;
};

}  // namespace sternway::cpu
