#include "search/align/band.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace sternway::search::align {

using cpu::kAlignBlockFrames;

Steps Band::sum_peaks() {
  const int64_t frames = plan_.windows == 1 ? 0 : plan_.frames;  // with one window, no goal has a floor
  peak_sums_[0] = 0;
  return in_steps(frames, [this](int64_t begin, int64_t end) {
    double sum = peak_sums_[begin / kAlignBlockFrames];
    for (int64_t frame = begin; frame < end; ++frame) {
      sum += peaks_[frame];
      peak_sums_[frame / kAlignBlockFrames + 1] = sum;
      peak_magnitude_ += std::abs(peaks_[frame]);
    }
  });
}

void Band::set_goal(int64_t frame, const Goal& goal) {
  goal_ = goal;
  live_ = reachable(frame, goal.frame);
}

StripRange Band::reachable(int64_t begin, int64_t end) const {
  const int64_t lowest = std::max<int64_t>(goal_.lowest_position - (goal_.frame - begin), 0);
  return {lowest / plan_.strip_positions, std::min(goal_.highest_position, end) / plan_.strip_positions + 1};
}

void Band::drop_hopeless(int64_t frame) {
  if (!std::isfinite(goal_.floor)) return;
  const double best_case =
      peak_sums_[ceil_div(goal_.frame, kAlignBlockFrames)] - peak_sums_[frame / kAlignBlockFrames];
  // The two sums above and that of a path each round at most once per frame, by half an epsilon of a partial
  // sum. This is over twice their total. If it overflows, nothing is below the threshold.
  const double rounding = 8 * std::numeric_limits<double>::epsilon() * static_cast<double>(plan_.frames) *
                          (std::abs(goal_.floor) + peak_magnitude_);
  const double threshold = goal_.floor - best_case - rounding;
  auto [first, end] = live_;
  while (end - first > 1 && lattice_.best_in(first) < threshold) ++first;
  while (end - first > 1 && lattice_.best_in(end - 1) < threshold) --end;
  narrow_to({first, end});
}

void Band::keep_near_best() {
  int64_t best_strip = live_.first;
  double best = lattice_.best_in(best_strip);
  for (int64_t strip = live_.first + 1; strip < live_.end; ++strip) {
    if (const double value = lattice_.best_in(strip); value > best) {
      best = value;
      best_strip = strip;
    }
  }
  narrow_to({std::max(live_.first, best_strip - plan_.scout_strips),
             std::min(live_.end, best_strip + plan_.scout_strips + 1)});
}

void Band::narrow_to(StripRange kept) {
  lattice_.clear({live_.first, kept.first});
  lattice_.clear({kept.end, live_.end});
  live_ = kept;
}

StripRange Band::enter_block(int64_t begin, int64_t end) {
  const StripRange bounds = reachable(begin, end);
  // A path rises by at most one position per frame.
  live_.first = std::max(live_.first, bounds.first);
  const int64_t highest_end = live_.end + kAlignBlockFrames / plan_.strip_positions;
  live_.end = std::max(std::min(highest_end, bounds.end), live_.first + 1);
  return live_;
}

}  // namespace sternway::search::align
