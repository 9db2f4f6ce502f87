// Slices that lie side by side, one per lane. Every pass goes along whole lines, which keeps memory in order
// and does not depend on how a stride maps to the cache's sets.
#include "cpu/loops/slice_rule.h"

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
        cache_(static_cast<V*>(block.cache)),
        lines_(block.length),
        width_(block.slices),
        vectors_((width_ + kStep - 1) / kStep),
        x_ahead_(block.x_ahead) {}

  /// The last vector of a line overlaps the one before.
  STERNWAY_INLINE int64_t start_of(int64_t vector) const { return min(vector * kStep, width_ - kStep); }

  STERNWAY_INLINE void find_maxima(V* maxima) const {
    for (int64_t vector = 0; vector < vectors_; ++vector) maxima[vector] = broadcast<V>(-kInfinity<Real>);
    for (int64_t line = 0; line < lines_; line += 4) {
      // Past the end the last line is taken again, which changes no maximum.
      const auto start = [&](int i) { return rule_.x(min(line + i, lines_ - 1), 0); };
      const T* const x[4] = {start(0), start(1), start(2), start(3)};
      for (int64_t vector = 0; vector < vectors_; ++vector) {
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
    const int64_t ahead = x_ahead_;
    const bool adjoin = rule.lines_adjoin(width_);
    V* const cache = cache_ + line * vectors;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const int64_t at = min(vector * kStep, last);
      if constexpr (Rule::kShifts) {
        Rule::template for_part<N>(adjoin, vector, [&](int64_t own, int64_t place) {
          rule.prefetch_inputs(own, place + ahead, 0);
          rule.prefetch_result(own, place);
        });
      } else if (!adjoin && vector * kStep % Rule::kLineElements == 0) {
        rule.prefetch_inputs(kLinesAhead, at, at);
        rule.prefetch_result(0, at);
      }
      V terms[N];
      STERNWAY_UNROLL
      for (int i = 0; i < N; ++i) terms[i] = rule.argument(i, at, shifts[vector]);
      Rule::make_terms(terms);
      if constexpr (Rule::kCaches) {
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i) cache[vector * N + i] = terms[i];
      }
      sums[vector] += sum_of(terms);
    }
  }

  template <int N>
  [[gnu::noinline]] void write_lines(int64_t line, const typename Rule::Factors* factors) const {
    const Rule rule = rule_.from_line(line);
    rule.template write_lines<N>(
        0, width_, cache_ + line * vectors_, [&](int, int64_t vector) { return factors[vector]; },
        [](int64_t) {});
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
    if constexpr (Rule::kWrites) {
      int64_t line = 0;
      for (; Rule::kShifts && line + 4 <= lines_; line += 4) write_lines<4>(line, factors);
      for (; line < lines_; ++line) write_lines<1>(line, factors);
    }
  }

  Rule rule_;
  /// [batches of four lines or of one, vectors, lines of the batch]
  V* cache_;
  int64_t lines_;
  int64_t width_;
  int64_t vectors_;
  int64_t x_ahead_;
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
