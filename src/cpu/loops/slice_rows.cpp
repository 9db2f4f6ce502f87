// Slices that are contiguous. The passes over a row find it in the cache, and the one with the most
// arithmetic asks for the memory that comes next.
#include "cpu/loops/simd_transpose.h"
#include "cpu/loops/slice_rule.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

/// One row of any length at a time.
template <class Rule>
class SingleRows {
  using T = typename Rule::Element;
  using Real = typename Rule::Real;
  using V = typename Rule::V;
  static constexpr int kStep = kLanesFor<T>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

 public:
  static void run(const SliceBlock& block, int64_t first_row) {
    const SingleRows loop(block);
    for (int64_t row = first_row; row < block.slices; ++row) loop.process(block, row);
  }

 private:
  /// Loads the last vector of a row: one that overlaps the one before, or else a partial one.
  struct LastVector {
    int64_t length;
    STERNWAY_INLINE V operator()(const T* source) const {
      return length >= kStep ? load(source) : load_partial(source, length);
    }
  };

  STERNWAY_INLINE explicit SingleRows(const SliceBlock& block)
      : rule_(block),
        cache_(static_cast<V*>(block.cache)),
        length_(block.length),
        body_((length_ - 1) / kStep * kStep),
        last_(max<int64_t>(length_ - kStep, 0)),
        new_lanes_(length_ >= kStep ? ~first_lanes<V>(body_ - last_) : first_lanes<V>(length_)) {}

  STERNWAY_INLINE Real maximum_of(int64_t row) const {
    const V last = new_lanes_ ? LastVector{length_}(rule_.x(row, last_)) : broadcast<V>(-kInfinity<Real>);
    V best[4] = {last, last, last, last};
    int64_t at = 0;
    for (; at + 4 * kStep <= body_; at += 4 * kStep) {
      STERNWAY_UNROLL
      for (int i = 0; i < 4; ++i) best[i] = max(best[i], load(rule_.x(row, at + i * kStep)));
    }
    for (; at < body_; at += kStep) best[0] = max(best[0], load(rule_.x(row, at)));
    return reduce_max(max(max(best[0], best[1]), max(best[2], best[3])));
  }

  template <int N>
  STERNWAY_INLINE V terms_at(int64_t row, int64_t at, V shift) const {
    V terms[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) {
      if (Rule::kShifts && i * kStep % kLineElements == 0) {
        rule_.prefetch_inputs(row + 1, at + i * kStep, 0);
        rule_.prefetch_result(row, at + i * kStep);
      }
      terms[i] = rule_.argument(row, at + i * kStep, shift);
    }
    Rule::make_terms(terms);
    if constexpr (Rule::kCaches) {
      V* const cached = cache_ + static_cast<std::uint64_t>(at) / kStep;
      STERNWAY_UNROLL
      for (int i = 0; i < N; ++i) cached[i] = terms[i];
    }
    return sum_of(terms);
  }

  /// Blocks are added up in double, so that the error does not grow with the length.
  STERNWAY_INLINE Real sum_of_terms(int64_t row, V shift) const {
    constexpr int64_t kBlock = 128 * kStep;
    V last[1] = {rule_.argument(row, last_, shift, LastVector{length_})};
    Rule::make_terms(last);
    if constexpr (Rule::kCaches) cache_[body_ / kStep] = last[0];
    V sum = keep(new_lanes_, last[0]);
    double total = 0;
    for (int64_t at = 0;; sum = V{}) {
      const int64_t end = min(at + kBlock, body_);
      for (; at + 4 * kStep <= end; at += 4 * kStep) sum += terms_at<4>(row, at, shift);
      for (; at < end; at += kStep) sum += terms_at<1>(row, at, shift);
      total += reduce_sum(sum);
      if (at == body_) return static_cast<Real>(total);
    }
  }

  STERNWAY_INLINE void process(const SliceBlock& block, int64_t row) const {
    auto* const maxima = static_cast<Real*>(block.maxima);
    auto* const sums = static_cast<Real*>(block.sums);
    const bool measured = block.phase == Phase::finish;
    Real maximum = 0;
    if constexpr (Rule::kShifts) maximum = measured ? maxima[row] : maximum_of(row);
    Real sum = 0;
    if (!measured || Rule::kCaches) sum = sum_of_terms(row, Rule::shift_for(broadcast<V>(maximum)));
    if (measured) sum = sums[row];
    if (block.phase == Phase::measure) {
      maxima[row] = maximum;
      sums[row] = sum;
      return;
    }

    const auto lanes = rule_.conclude(broadcast<V>(maximum), broadcast<V>(sum), row, 1);
    if constexpr (Rule::kWrites) {
      const typename Rule::Factors factors{broadcast<V>(lanes.first[0]), broadcast<V>(lanes.second[0])};
      if (length_ < kStep) {
        const V result = rule_.result(row, 0, cache_, factors, LastVector{length_});
        return store_partial(rule_.y(row, 0), result, length_);
      }
      rule_.write_line(
          row, length_, cache_, 1, [&](int64_t) { return factors; },
          [&](int64_t at) {
            if constexpr (!Rule::kShifts) rule_.prefetch_inputs(row + 1, at, at);
          });
    }
  }

  Rule rule_;
  V* cache_;
  int64_t length_;
  /// Where the vectors before the last one end, where that one starts, and which of its lanes they leave.
  int64_t body_;
  int64_t last_;
  IntsOf<V> new_lanes_;
};

/// As many short rows at a time as a vector has lanes. They share one transposed reduction, one division or
/// logarithm, and the wait for each.
template <class Rule>
class RowGroups {
  using T = typename Rule::Element;
  using Real = typename Rule::Real;
  using V = typename Rule::V;
  static constexpr int kStep = kLanesFor<T>;
  /// Rows whose steps are interleaved.
  static constexpr int kBatch = kStep < 4 ? kStep : 4;

 public:
  /// Returns how many rows it did.
  static int64_t run(const SliceBlock& block) {
    if (block.phase != Phase::whole || block.length < kStep || block.length > kLongestShortRow) return 0;
    const RowGroups loop(block);
    const int64_t rows = block.slices / kStep * kStep;
    for (int64_t row = 0; row < rows; row += kStep) loop.process(row);
    return rows;
  }

 private:
  STERNWAY_INLINE explicit RowGroups(const SliceBlock& block)
      : rule_(block),
        cache_(static_cast<V*>(block.cache)),
        length_(block.length),
        vectors_((length_ - 1) / kStep),
        new_lanes_(~first_lanes<V>((vectors_ + 1) * kStep - length_)) {}

  STERNWAY_INLINE void maxima_of(int64_t row, V* maxima) const {
    V best[kBatch];
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i) best[i] = load(rule_.x(row + i, length_ - kStep));
    for (int64_t at = 0; at < length_ - kStep; at += kStep) {
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) best[i] = max(best[i], load(rule_.x(row + i, at)));
    }
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i) maxima[i] = best[i];
  }

  STERNWAY_INLINE void terms_at(int64_t row, int64_t at, const Real* shifts, V* cached,
                                V (&terms)[kBatch]) const {
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i) {
      rule_.prefetch_inputs(row + i + 2 * kStep, at, at);
      rule_.prefetch_result(row + i + kStep, at);
      terms[i] = rule_.argument(row + i, at, broadcast<V>(shifts[i]));
    }
    Rule::make_terms(terms);
    if constexpr (Rule::kCaches) {
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) cached[i] = terms[i];
    }
  }

  STERNWAY_INLINE void sums_of(int64_t row, const Real* shifts, V* cache, V* sums) const {
    V terms[kBatch];
    terms_at(row, length_ - kStep, shifts, cache + vectors_ * kStep, terms);
    STERNWAY_UNROLL
    for (int i = 0; i < kBatch; ++i) sums[i] = keep(new_lanes_, terms[i]);
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      terms_at(row, vector * kStep, shifts, cache + vector * kStep, terms);
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) sums[i] += terms[i];
    }
  }

  STERNWAY_INLINE void process(int64_t row) const {
    V partial[kStep];
    V maximum{};
    if constexpr (Rule::kShifts) {
#pragma GCC unroll 1
      for (int i = 0; i < kStep; i += kBatch) maxima_of(row + i, partial + i);
      maximum = reduce_each(partial, Maximum());
    }
    Real shifts[kStep];
    store(shifts, Rule::shift_for(maximum));
#pragma GCC unroll 1
    for (int i = 0; i < kStep; i += kBatch) sums_of(row + i, shifts + i, cache_ + i, partial + i);

    const auto lanes = rule_.conclude(maximum, reduce_each(partial, Plus()), row, kStep);
    if constexpr (Rule::kWrites) {
#pragma GCC unroll 1
      for (int i = 0; i < kStep; ++i) {
        const typename Rule::Factors factors{broadcast<V>(lanes.first[i]), broadcast<V>(lanes.second[i])};
        rule_.write_line(
            row + i, length_, cache_ + i, kStep, [&](int64_t) { return factors; }, [](int64_t) {});
      }
    }
  }

  Rule rule_;
  /// [vectors of a row, rows]
  V* cache_;
  int64_t length_;
  /// How many come before the last, which overlaps them in all but `new_lanes_`.
  int64_t vectors_;
  IntsOf<V> new_lanes_;
};

template <class Rule>
struct Rows {
  static void run(const SliceBlock& block) { SingleRows<Rule>::run(block, RowGroups<Rule>::run(block)); }
};

constexpr auto kLoops = slice_table<SliceForm::rows, Rows>();

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const SliceLoops<SliceForm::rows>&
compiled_loops<SliceLoops<SliceForm::rows>, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
