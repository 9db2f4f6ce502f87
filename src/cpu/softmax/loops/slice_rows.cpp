// Slices that are contiguous. The passes over a row find it in the cache, and the one with the most
// arithmetic asks for the memory that comes next.
#include "cpu/simd/row_maximum.h"
#include "cpu/simd/transpose.h"
#include "cpu/softmax/loops/slice_rule.h"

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

 public:
  static void run(const SliceBlock& block, int64_t first_row) {
    const SingleRows loop(block);
    if constexpr (Rule::kWrites) {
      if (block.streams && block.length > kLongestShortRow &&
          suits_streaming(loop.rule_.y(0, 0), block.length, block.y_stride))
        return loop.stream_rows(block);
    }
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
        cache_(static_cast<Real*>(block.cache)),
        length_(block.length),
        body_((length_ - 1) / kStep * kStep),
        last_(max<int64_t>(length_ - kStep, 0)),
        new_lanes_(length_ >= kStep ? ~first_lanes<V>(body_ - last_) : first_lanes<V>(length_)) {}

  STERNWAY_INLINE Real maximum_of(int64_t row) const { return max_of(rule_.x(row, 0), length_); }

  template <int N, class Stream>
  STERNWAY_INLINE V terms_at(int64_t row, int64_t at, V shift, Stream& before) const {
    constexpr bool kStreams = !std::is_same_v<Stream, NoStream>;
    V terms[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) {
      if ((Rule::kShifts || kStreams) && i * kStep % Rule::kLineElements == 0) {
        rule_.prefetch_inputs(row + 1, at + i * kStep, at + i * kStep);
        if constexpr (!kStreams) rule_.prefetch_result(row, at + i * kStep);
      }
      terms[i] = rule_.argument(row, at + i * kStep, shift);
    }
    Rule::make_terms(terms);
    // After the loads, which would have to wait behind a store that lies a multiple of 4 KiB away.
    before.template keep_ahead<N * kStep>(at);
    if constexpr (Rule::kCaches) {
      STERNWAY_UNROLL
      for (int i = 0; i < N; ++i) store(cache_ + at + i * kStep, terms[i]);
    }
    return sum_of(terms);
  }

  /// Blocks are added up in double, so that the error does not grow with the length. The row `before` goes
  /// out meanwhile, just ahead of where its terms are overwritten. A short row is added up in the order of
  /// `RowBundles`, so that its bits do not depend on whether it was left over from those.
  template <class Stream = NoStream>
  STERNWAY_INLINE Real sum_of_terms(int64_t row, V shift, Stream before = {}) const {
    constexpr int64_t kBlock = 128 * kStep;
    V last[1] = {rule_.argument(row, last_, shift, LastVector{length_})};
    Rule::make_terms(last);
    V sum = keep(new_lanes_, last[0]);
    double total = 0;
    for (int64_t at = 0;; sum = V{}) {
      const int64_t end = min(at + kBlock, body_);
      const int64_t end_of_fours = length_ > kLongestShortRow ? end : 0;
      for (; at + 4 * kStep <= end_of_fours; at += 4 * kStep) sum += terms_at<4>(row, at, shift, before);
      for (; at < end; at += kStep) sum += terms_at<1>(row, at, shift, before);
      total += sum_in_every_lane(sum)[0];
      if (at == body_) break;
    }
    before.write_up_to(length_);
    if constexpr (Rule::kCaches) store(cache_ + last_, last[0]);
    return static_cast<Real>(total);
  }

  STERNWAY_INLINE typename Rule::Factors factors_for(Real maximum, Real sum, int64_t row) const {
    const auto lanes = rule_.conclude(broadcast<V>(maximum), broadcast<V>(sum), row, 1);
    return {broadcast<V>(lanes.first[0]), broadcast<V>(lanes.second[0])};
  }

  /// Each row is written while the next is summed, so that memory always has loads and stores to work on.
  STERNWAY_INLINE void stream_rows(const SliceBlock& block) const {
    typename Rule::Factors factors{};
    const auto stream_of = [&](int64_t row) __attribute__((always_inline)) {
      const auto source = [ rule = rule_.from_line(max<int64_t>(row, 0)), factors, terms =
                            cache_ ](int64_t at) __attribute__((always_inline)) {
        return narrow_result<T>(rule.result(0, at, terms + at, factors));
      };
      return RowStream(row < 0 ? nullptr : rule_.y(row, 0), length_, source);
    };
    for (int64_t row = 0; row < block.slices; ++row) {
      prefetch_shared_line(rule_.y(row, 0), length_);
      const Real maximum = Rule::kShifts ? maximum_of(row) : 0;
      const Real sum = sum_of_terms(row, Rule::shift_for(broadcast<V>(maximum)), stream_of(row - 1));
      factors = factors_for(maximum, sum, row);
    }
    stream_of(block.slices - 1).write_up_to(length_);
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

    const typename Rule::Factors factors = factors_for(maximum, sum, row);
    if constexpr (Rule::kWrites) {
      if (length_ < kStep) {
        const V result = rule_.result(row, 0, cache_, factors, LastVector{length_});
        return store_partial(rule_.y(row, 0), result, length_);
      }
      rule_.from_line(row).template write_lines<1>(
          length_, [&](int, int64_t, int64_t at) { return cache_ + at; },
          [&](int, int64_t) { return factors; },
          [&](int64_t at) {
            if constexpr (!Rule::kShifts) rule_.prefetch_inputs(row + 1, at, at);
          });
    }
  }

  Rule rule_;
  Real* cache_;
  int64_t length_;
  /// Where the vectors before the last one end, where that one starts, and which of its lanes they leave.
  int64_t body_;
  int64_t last_;
  IntsOf<V> new_lanes_;
};

/// The first `rows` short rows of a large gradient, with the bits that `RowBundles` would give. It waits only
/// for memory, which is fastest when inputs and result move at an even pace. So it takes a row at a time, and
/// each prefetches and streams just its own share.
template <class Rule>
[[gnu::noinline]] void stream_short_rows(const SliceBlock& block, int64_t rows) {
  using T = typename Rule::Element;
  using V = typename Rule::V;
  constexpr int kStep = kLanesFor<T>;
  constexpr int64_t kBlockBytes = kLongestShortRow * sizeof(double);
  const Rule all_rows(block);
  const int64_t length = block.length;
  const int64_t row_bytes = length * int64_t{sizeof(T)};
  const int64_t rows_per_block = kBlockBytes / row_bytes;
  const int64_t body = (length - 1) / kStep * kStep;
  const IntsOf<V> new_lanes = ~first_lanes<V>(body + kStep - length);
  alignas(kCacheLineBytes) char stage[StagedStream::buffer_bytes(kBlockBytes)];
  StagedStream stream(block.y, stage, sizeof(stage));
  for (int64_t row = 0; row < rows;) {
    const int64_t end = min(row + rows_per_block, rows);
    for (T* staged = stream.next_block<T>((end - row) * length); row < end; ++row, staged += length) {
      const Rule rule = all_rows.from_line(row).writing_to(staged);
      V sum = keep(new_lanes, rule.argument(0, length - kStep, V{}));
      for (int64_t at = 0; at < body; at += kStep) {
        rule.prefetch_inputs(rows_per_block, at, at);
        sum += rule.argument(0, at, V{});
      }
      rule.prefetch_inputs(rows_per_block, body, body);
      const typename Rule::Factors factors{sum_in_every_lane(sum), V{}};
      rule.template write_lines<1>(
          length, [](int, int64_t, int64_t) { return nullptr; }, [&](int, int64_t) { return factors; },
          [](int64_t) {});
      stream.drain(row_bytes);
    }
  }
  stream.finish();
}

/// Short rows, a bundle at a time. Each vector's worth of rows shares one transposed reduction and one
/// division or logarithm, and no pass has to wait for the end of the one before.
template <class Rule>
class RowBundles {
  using T = typename Rule::Element;
  using Real = typename Rule::Real;
  using V = typename Rule::V;
  static constexpr int kStep = kLanesFor<T>;
  /// Rows whose steps are interleaved.
  static constexpr int kBatch = kStep < 4 ? kStep : 4;
  static constexpr int64_t kMostRows = 32;

 public:
  /// Returns how many rows it did.
  static int64_t run(const SliceBlock& block) {
    const int64_t rows = block.slices / kBatch * kBatch;
    if (block.phase != Phase::whole || rows == 0 || block.length < kStep || block.length > kLongestShortRow)
      return 0;
    if constexpr (!Rule::kShifts) {
      if (block.streams && block.y_stride == block.length) {
        stream_short_rows<Rule>(block, rows);
        return rows;
      }
    }
    const int64_t bundle = block.length <= 32 ? kMostRows : kStep;
    RowBundles loop(block);
    for (int64_t row = 0; row < rows; row += bundle) loop.process(row, min(bundle, rows - row));
    return rows;
  }

 private:
  explicit RowBundles(const SliceBlock& block)
      : rule_(block),
        cache_(static_cast<V*>(block.cache)),
        length_(block.length),
        vectors_((length_ - 1) / kStep) {}

  // The passes stay apart, since together they have more addresses than there are registers.
  [[gnu::noinline]] void find_maxima(int64_t first, int64_t rows) {
    const Rule rule = rule_.from_line(first);
    const int64_t last = length_ - kStep;
    for (int64_t row = 0; row < rows; row += kBatch) {
      V best[kBatch];
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) best[i] = load(rule.x(row + i, last));
      for (int64_t at = 0; at < last; at += kStep) {
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch; ++i) best[i] = max(best[i], load(rule.x(row + i, at)));
      }
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) partial_[row + i] = best[i];
    }
    for (int64_t row = 0; row < rows; row += kStep) {
      const V maximum = reduce_each(partial_ + row, Maximum());
      store(maxima_ + row, maximum);
      store(shifts_ + row, Rule::shift_for(maximum));
    }
  }

  [[gnu::noinline]] void sum_terms(int64_t first, int64_t rows) {
    const int64_t vectors = vectors_;
    const int64_t last = length_ - kStep;
    const IntsOf<V> new_lanes = ~first_lanes<V>(vectors * kStep - last);
    const int64_t length = length_;
    for (int64_t row = 0; row < rows; row += kBatch) {
      const Rule rule = rule_.from_line(first + row);
      V* const cache = cache_ + row * (vectors + 1);
      // A gradient has no pass with enough arithmetic to hide all the waiting, so both passes share it.
      auto next_x = rule.template look_ahead_in_x<kBatch>(rows, 0, length);
      auto own_y = rule.template look_ahead_in_y<kBatch>(0, length);
      V terms[kBatch];
      const auto make_terms = [&](int64_t vector, int64_t at) __attribute__((always_inline)) {
        next_x.step();
        if constexpr (Rule::kWrites && Rule::kShifts) own_y.step();
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch; ++i) {
          terms[i] = rule.argument(i, at, Rule::kShifts ? broadcast<V>(shifts_[row + i]) : V{});
        }
        Rule::make_terms(terms);
        if constexpr (Rule::kCaches) {
          STERNWAY_UNROLL
          for (int i = 0; i < kBatch; ++i) cache[vector * kBatch + i] = terms[i];
        }
      };

      make_terms(vectors, last);
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) partial_[row + i] = keep(new_lanes, terms[i]);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        make_terms(vector, vector * kStep);
        STERNWAY_UNROLL
        for (int i = 0; i < kBatch; ++i) partial_[row + i] += terms[i];
      }
    }
  }

  [[gnu::noinline]] void write(int64_t first, int64_t rows) {
    const int64_t length = length_;
    const V* cache = cache_;
    Rule rule = rule_.from_line(first);
    for (int64_t row = 0; row < rows;
         row += kBatch, cache += kBatch * (vectors_ + 1), rule = rule.from_line(kBatch)) {
      typename Rule::Factors factors[kBatch];
      STERNWAY_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        factors[i] = {broadcast<V>(first_factors_[row + i]), broadcast<V>(second_factors_[row + i])};
      }
      auto next_g = rule.template look_ahead_in_g<kBatch>(rows, length);
      auto next_y = rule.template look_ahead_in_y<kBatch>(rows, length);
      const auto look_ahead = [&](int64_t /*at*/) __attribute__((always_inline)) {
        if constexpr (!Rule::kShifts) {
          next_g.step();
          next_y.step();
        }
      };
      rule.template write_lines<kBatch>(
          length, [&](int i, int64_t vector, int64_t) { return cache + vector * kBatch + i; },
          [&](int i, int64_t) { return factors[i]; }, look_ahead);
      look_ahead(length);
    }
  }

  void process(int64_t first, int64_t rows) {
    for (int64_t row = rows; row % kStep != 0; ++row) partial_[row] = V{};
    if constexpr (Rule::kShifts) find_maxima(first, rows);
    sum_terms(first, rows);
    for (int64_t row = 0; row < rows; row += kStep) {
      const V maximum = Rule::kShifts ? load(maxima_ + row) : V{};
      const auto factors = rule_.conclude(maximum, reduce_each(partial_ + row, Plus()), first + row,
                                          min<int64_t>(kStep, rows - row));
      store(first_factors_ + row, factors.first);
      store(second_factors_ + row, factors.second);
    }
    if constexpr (Rule::kWrites) write(first, rows);
  }

  Rule rule_;
  /// [batches, vectors of a row, kBatch]
  V* cache_;
  int64_t length_;
  /// How many come before the last, which overlaps them.
  int64_t vectors_;
  /// Each row's maximum or sum, before its lanes are combined.
  V partial_[kMostRows];
  Real maxima_[kMostRows];
  Real shifts_[kMostRows];
  Real first_factors_[kMostRows];
  Real second_factors_[kMostRows];
};

template <class Rule>
struct Rows {
  static void run(const SliceBlock& block) { SingleRows<Rule>::run(block, RowBundles<Rule>::run(block)); }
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
