#include "cpu/search/loops/decode.h"

#include "cpu/simd/math.h"
#include "cpu/simd/memory.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kGroupClasses = 32;
constexpr int kScoresAhead = 512;

template <class Real>
constexpr int kLineScores = kCacheLineBytes / static_cast<int>(sizeof(Real));

/// The scores of 32 consecutive classes in registers: as many as the mask of `at_least` has bits.
template <class Real>
struct Group {
  using V = Vector<Real>;
  static constexpr int kStep = kLanes<Real>;
  static constexpr int kVectors = kGroupClasses / kStep;

  V scores[kVectors];

  /// Classes past the first `count` score -inf.
  STERNWAY_INLINE Group(const Real* source, int64_t count) {
    STERNWAY_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int64_t left = count - i * kStep;
      scores[i] = count >= kGroupClasses || left >= kStep ? load(source + i * kStep)
                  : left > 0 ? load_partial(source + i * kStep, left, -kInfinity<Real>)
                             : broadcast<V>(-kInfinity<Real>);
    }
  }

  STERNWAY_INLINE V largest() const {
    V result = scores[0];
    STERNWAY_UNROLL
    for (int i = 1; i < kVectors; ++i) result = max(result, scores[i]);
    return result;
  }

  STERNWAY_INLINE IntsOf<V> lanes_without_nan() const {
    auto result = ~IntsOf<V>{};
    STERNWAY_UNROLL
    for (const V score : scores) result &= score == score;  // NOLINT(misc-redundant-expression)
    return result;
  }

  /// A mask whose bit i says whether class i of the group scores at least `floor`.
  STERNWAY_INLINE std::uint32_t at_least(Real floor) const {
    const BitsOf<V> lane_bits = (BitsOf<V>{} + 1) << lane_numbers<BitsOf<V>>();
    BitsOf<V> bits{};
    STERNWAY_UNROLL
    for (int i = 0; i < kVectors; ++i) bits |= keep(scores[i] >= floor, lane_bits << (i * kStep));
    return static_cast<std::uint32_t>(reduce_sum(bits));
  }
};

/// Finds a frame's peak. Each lane keeps its largest score and the start of the first group that had it, so
/// only that group is read again to find the class.
template <class Real>
STERNWAY_INLINE Peak peak_of(const Real* row, int64_t classes) {
  using V = Vector<Real>;
  using Ints = IntsOf<V>;
  Group<Real> group(row, classes);
  V best = group.largest();
  Ints valid = group.lanes_without_nan();
  Ints best_start{};
  Ints start{};
  const auto add = [&](const Group<Real>& next) {
    const V largest = next.largest();
    start += kGroupClasses;
    best_start = max(best_start, keep(largest > best, start));
    best = max(best, largest);
    valid &= next.lanes_without_nan();
  };
  int64_t i = kGroupClasses;
  for (; i + kGroupClasses <= classes; i += kGroupClasses) {
    STERNWAY_UNROLL
    for (int line = 0; line < kGroupClasses; line += kLineScores<Real>)
      prefetch(row, i + line + kScoresAhead);
    add({row + i, kGroupClasses});
  }
  if (i < classes) add({row + i, classes - i});
  if (!all_lanes(valid)) return {__builtin_nan(""), 0};

  const Real score = reduce_max(best);
  int64_t first = 0;
  if (classes > kGroupClasses) {
    first = -reduce_max(best == score ? -best_start : -start);
    group = {row + first, classes - first};
  }
  // The last bit keeps the label in range even if another thread has changed the row meanwhile.
  const std::uint32_t last = 1U << (min<int64_t>(classes - first, kGroupClasses) - 1);
  return {score, static_cast<std::int32_t>(first + __builtin_ctz(group.at_least(score) | last))};
}

template <class Real>
void find_peaks(const void* rows, int64_t count, int64_t stride, int64_t classes, Peak* peaks) {
  // In a time-major batch the frames of a sequence lie too far apart for the hardware to fetch ahead.
  constexpr int kFramesAhead = 8;
  for (int64_t frame = 0; frame < count; ++frame) {
    const Real* const row = static_cast<const Real*>(rows) + frame * stride;
    prefetch(row, kFramesAhead * stride);
    prefetch(row, kFramesAhead * stride + kLineScores<Real>);
    peaks[frame] = peak_of(row, classes);
  }
}

template <class Real>
int64_t list_at_least(const void* scores, int64_t classes, double lowest, std::int32_t* labels) {
  const auto* const row = static_cast<const Real*>(scores);
  // The floor as a finite Real, which excludes -inf. Rounding keeps order, so no class at `lowest` is lost.
  constexpr double kLargest = Format<Real>::kLargest;
  const auto floor = static_cast<Real>(min(max(lowest, -kLargest), kLargest));
  int64_t count = 0;
  const auto scan = [&](int64_t start, const Group<Real>& group) {
    if (all_lanes(group.largest() < floor)) return;
    for (std::uint32_t bits = group.at_least(floor); bits != 0; bits &= bits - 1) {
      labels[count++] = static_cast<std::int32_t>(start + __builtin_ctz(bits));
    }
  };
  int64_t i = 0;
  for (; i + kGroupClasses <= classes; i += kGroupClasses) scan(i, {row + i, kGroupClasses});
  if (i < classes) scan(i, {row + i, classes - i});
  return count;
}

template <class Real>
double sum_below_peak(const void* scores, int64_t classes, double peak) {
  const auto* const row = static_cast<const Real*>(scores);
  Vector<Real> sum{};
  const auto add = [&](Group<Real> group) {
    STERNWAY_UNROLL
    for (Vector<Real>& score : group.scores) score -= static_cast<Real>(peak);
    exp_nonpositive(group.scores);
    STERNWAY_UNROLL
    for (const Vector<Real> term : group.scores) sum += term;
  };
  int64_t i = 0;
  for (; i + kGroupClasses <= classes; i += kGroupClasses) add({row + i, kGroupClasses});
  if (i < classes) add({row + i, classes - i});
  return reduce_sum(sum);
}

constexpr DecodeLoops kLoops{{find_peaks<float>, list_at_least<float>, sum_below_peak<float>},
                             {find_peaks<double>, list_at_least<double>, sum_below_peak<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const DecodeLoops& compiled_loops<DecodeLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
