// Slices that lie side by side, one per lane. Every pass goes along whole lines, which keeps memory in order
// and does not depend on how a stride maps to the cache's sets.
#include "cpu/softmax/loops/slice_rule.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

template <class Rule>
class Columns {
  using T = typename Rule::Element;
  using Real = typename Rule::Real;
  using V = typename Rule::V;
  static constexpr int kStep = kLanesFor<T>;
  static constexpr int kLinesAhead = 4;
  static constexpr int kMostVectors = kMostColumns / kStep;

 public:
  static void run(const SliceBlock& block) { Columns(block).process(block); }

 private:
  STERNWAY_INLINE explicit Columns(const SliceBlock& block)
      : rule_(block),
        lines_(block.length),
        width_(block.slices),
        vectors_((width_ + kStep - 1) / kStep),
        x_ahead_(block.x_ahead),
        streams_(Rule::kWrites && block.streams && fills_lines(rule_.y(0, 0), width_, block.y_stride)),
        cache_(static_cast<Real*>(block.cache)),
        cache_stride_(vectors_ * kStep) {
    // A tile, the next one, the terms and the result would not all fit in L2.
    if (std::is_same_v<T, Real> && block.result_is_apart && !streams_) {
      cache_ = static_cast<Real*>(block.y);
      cache_stride_ = block.y_stride;
    }
  }

  /// The last vector of a line overlaps the one before.
  STERNWAY_INLINE int64_t start_of(int64_t vector) const { return min(vector * kStep, width_ - kStep); }

  STERNWAY_INLINE void find_maxima(V* maxima) const {
    for (int64_t vector = 0; vector < vectors_; ++vector) maxima[vector] = broadcast<V>(-kInfinity<Real>);
    for (int64_t line = 0; line < lines_; line += 4) {
      // Past the end the last line is taken again, which changes no maximum.
      const auto start = [&](int i) { return rule_.x(min(line + i, lines_ - 1), 0); };
      const T* const x[4] = {start(0), start(1), start(2), start(3)};
      // Part of the tile has left L2 again since it was fetched.
      auto next = rule_.template look_ahead_in_x<4>(line + 2 * kLinesAhead, 0, width_);
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        next.step();
        const int64_t at = start_of(vector);
        const V best = max(max(load(x[0] + at), load(x[1] + at)), max(load(x[2] + at), load(x[3] + at)));
        maxima[vector] = max(best, maxima[vector]);
      }
    }
  }

  // Not inlined, since the passes together have more addresses than there are registers.
  template <int N>
  [[gnu::noinline]] void add_lines(int64_t line, const V* shifts, V* sums) const {
    const Rule rule = rule_.from_line(line);
    const int64_t vectors = vectors_;
    const int64_t last = width_ - kStep;
    const int64_t stride = cache_stride_;
    Real* const cache = cache_ + (Rule::kCaches ? line * stride : 0);
    // A gradient has read its tile only once by the end of this pass, so it looks no further than a few
    // lines.
    auto next_x = rule.template look_ahead_in_x<N>(Rule::kShifts ? 0 : kLinesAhead,
                                                   Rule::kShifts ? x_ahead_ : 0, width_);
    auto next_g = rule.template look_ahead_in_g<N>(kLinesAhead, width_);
    const bool fetches_y = Rule::kWrites && !streams_;
    auto next_y = rule.template look_ahead_in_y<N>(Rule::kCaches ? kLinesAhead : 0, width_);
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const int64_t at = min(vector * kStep, last);
      next_x.step();
      if constexpr (!Rule::kShifts) next_g.step();
      if (fetches_y) next_y.step();
      V terms[N];
      STERNWAY_UNROLL
      for (int i = 0; i < N; ++i) terms[i] = rule.argument(i, at, shifts[vector]);
      Rule::make_terms(terms);
      if constexpr (Rule::kCaches) {
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i) store(cache + i * stride + at, terms[i]);
      }
      sums[vector] += sum_of(terms);
    }
  }

  [[gnu::noinline]] void write_lines(const typename Rule::Factors* factors) const {
    const int64_t width = width_;
    for (int64_t line = 0; line < lines_; ++line) {
      const Rule rule = rule_.from_line(line);
      const Real* const terms = cache_ + (Rule::kCaches ? line * cache_stride_ : 0);
      if (streams_) {
        const auto source = [&](int64_t at) __attribute__((always_inline)) {
          return narrow_result<T>(
              rule.result(0, at, terms + at, factors[static_cast<std::uint64_t>(at) / kStep]));
        };
        RowStream(rule.y(0, 0), width, source).write_up_to(width);
      } else {
        rule.template write_lines<1>(
            width, [&](int, int64_t, int64_t at) { return terms + at; },
            [&](int, int64_t vector) { return factors[vector]; }, [](int64_t) {});
      }
    }
  }

  /// In two levels, so that the error grows slowly with the number of lines. Four lines at once hide the
  /// latency of exp; a gradient waits only for memory, which is fastest line by line.
  STERNWAY_INLINE void sum_terms(const V* maxima, V* sums) const {
    constexpr int64_t kBlock = 128;
    V shifts[kMostVectors];
    V block_sums[kMostVectors];
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      shifts[vector] = Rule::shift_for(maxima[vector]);
      sums[vector] = block_sums[vector] = V{};
    }
    for (int64_t line = 0; line < lines_;) {
      const int64_t end = min(line + kBlock, lines_);
      for (; Rule::kShifts && line + 4 <= end; line += 4) add_lines<4>(line, shifts, block_sums);
      for (; line < end; ++line) add_lines<1>(line, shifts, block_sums);
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        sums[vector] += block_sums[vector];
        block_sums[vector] = V{};
      }
    }
  }

  STERNWAY_INLINE void process(const SliceBlock& block) const {
    auto* const given_maxima = static_cast<Real*>(block.maxima);
    auto* const given_sums = static_cast<Real*>(block.sums);
    const bool measured = block.phase == Phase::finish;
    V maxima[kMostVectors];
    V sums[kMostVectors];
    if (Rule::kShifts && !measured) {
      find_maxima(maxima);
    } else {
      for (int64_t i = 0; i < vectors_; ++i) maxima[i] = measured ? load(given_maxima + start_of(i)) : V{};
    }
    if (!measured || Rule::kCaches) sum_terms(maxima, sums);
    if (block.phase == Phase::measure) {
      for (int64_t i = 0; i < vectors_; ++i) {
        store(given_maxima + start_of(i), maxima[i]);
        store(given_sums + start_of(i), sums[i]);
      }
      return;
    }

    typename Rule::Factors factors[kMostVectors];
    for (int64_t i = 0; i < vectors_; ++i) {
      factors[i] =
          rule_.conclude(maxima[i], measured ? load(given_sums + start_of(i)) : sums[i], start_of(i), kStep);
    }
    if constexpr (Rule::kWrites) write_lines(factors);
  }

  Rule rule_;
  int64_t lines_;
  int64_t width_;
  int64_t vectors_;
  int64_t x_ahead_;
  bool streams_;
  Real* cache_;
  int64_t cache_stride_;
};

constexpr auto kLoops = slice_table<SliceForm::columns, Columns>();

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const SliceLoops<SliceForm::columns>&
compiled_loops<SliceLoops<SliceForm::columns>, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
