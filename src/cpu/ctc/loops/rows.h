#pragma once

// Whole rows of a large alphabet, with classes in the lanes: each is read once and its gradient written once.
// Rows have at least a vector.
#include "cpu/ctc/loops/scale.h"
#include "cpu/ctc/loops/tiles.h"
#include "cpu/simd/row_maximum.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Terms relative to the row's maximum, which suit any scores. Their sum is at most their number, so a
/// gradient's factor underflows no sooner than it must.
template <class T>
class ByMaximum {
 public:
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr bool kCanFail = false;

  STERNWAY_INLINE explicit ByMaximum(V shift) : offset_(offset_for(shift)) {}

  STERNWAY_INLINE static C shift_of(const T* scores, const RowTile<T>& tile) {
    return max(-Format<C>::kLargest, max_of(scores, tile.classes));
  }
  STERNWAY_INLINE static V unit(V /*shifts*/) { return broadcast<V>(1); }

  template <int N>
  STERNWAY_INLINE void split(V (&scores)[N], V (&powers)[N]) const {
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) scores[i] += offset_;
    split_nonpositive<0>(scores, powers);
    exp_of_rest(scores);
  }

 private:
  V offset_;
};

/// Terms relative to the blank's, which saves the pass for the maximum.
template <class T>
struct ByBlank : BlankTerms {
  static constexpr bool kCanFail = true;
  using BlankTerms::BlankTerms;

  STERNWAY_INLINE static float shift_of(const T* scores, const RowTile<T>& tile) {
    return widen<T>(broadcast<Stored<T>>(load_bits<Lane<Stored<T>>>(scores + tile.blank)))[0];
  }
  STERNWAY_INLINE static Floats unit(Floats shifts) { return blank_term(shifts); }
};

/// The softmax of a tile's rows, with `Terms` one of the two above.
template <class T, class Terms>
class SoftmaxRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kTogether = 4;
  static constexpr int kStep = kTogether * kWidth;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

 public:
  static bool measure(const RowTile<T>& tile) {
    return (tile.terms != nullptr ? measure_rows<true> : measure_rows<false>)(tile);
  }

  static bool write(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    for (int f = tile.frames - 1; f >= 0; --f) {
      T* const grad = tile.grad + f * tile.grad_stride;
      const T* const scores = tile.scores + f * tile.score_stride;
      const C shift = Terms::shift_of(scores, tile);
      if (Terms::kCanFail) prefetch(scores, tile.scores_ahead + tile.blank);
      const C total = reduce_sum(tile.late != nullptr ? sum_and_stream(tile, scores, shift)
                                                      : sum_and_keep(tile, scores, grad, shift));
      tile.shifts[f] = shift;
      tile.totals[f] = total;
      for (int slot = 0; slot < tile.slots; ++slot)
        tile.terms[tile.class_of_slot[slot]] -= tile.posteriors[slot * kWidth + f] * total;
      if (tile.late != nullptr) {
        *tile.late = {grad, tile.scale / total};
      } else {
        write_row(tile, tile.terms, grad, tile.scale / total);
      }
    }
    return conclude(tile, load(tile.totals));
  }

  /// For rows whose terms `measure` has kept.
  static void finish(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    const V totals = load(tile.totals);
    const FrameRows rows(tile.terms, tile.terms_stride, tile.frames);
    for (int slot = 0; slot < tile.slots; ++slot) {
      const int64_t at = tile.class_of_slot[slot];
      const V rest = rows.column(at) - load(tile.posteriors + slot * kWidth) * totals;
      STERNWAY_UNROLL
      for (int f = kWidth - 1; f >= 0; --f) rows[f][at] = rest[f];
    }
    const V factors = tile.scale / totals;
    for (int f = tile.frames - 1; f >= 0; --f)
      write_row(tile, tile.terms + f * tile.terms_stride, tile.grad + f * tile.grad_stride, factors[f]);
  }

  static void write_late(const LateRow<T>& late, const C* terms, int64_t count) {
    scaled_stream(terms, late.grad, count, late.factor).write_up_to(count);
    finish_streaming();
  }

  /// The emissions of the ratio route, from the terms that `measure` has kept.
  static void emit_kept(const RowTile<T>& given, C* emissions) {
    const RowTile<T> tile = given;
    const FrameRows rows(tile.terms, tile.terms_stride, tile.frames);
    const V unit = rows.column(tile.blank);
    for (int slot = 0; slot < tile.slots; ++slot)
      store(emissions + slot * kWidth, rows.column(tile.class_of_slot[slot]) / unit);
  }

 private:
  /// Adds the terms of the `N` vectors from `at` on to `sum`.
  template <int N, bool Keep, class Stream>
  STERNWAY_INLINE static void add_terms(const Terms& rule, const T* scores, C* kept, int64_t at, V& sum,
                                        Stream& before) {
    V factors[N];
    V powers[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) factors[i] = load(scores + at + i * kWidth);
    rule.split(factors, powers);
    before.template keep_ahead<N * kWidth>(at);
    // The products are exact, so both ways give the same sum.
    V part = factors[0] * powers[0];
    if constexpr (Keep) store(kept + at, part);
    STERNWAY_UNROLL
    for (int i = 1; i < N; ++i) {
      if constexpr (Keep) {
        store(kept + at + i * kWidth, factors[i] *= powers[i]);
        part += factors[i];
      } else {
        part = fma(factors[i], powers[i], part);
      }
    }
    sum += part;
  }

  /// The sum of a row's terms, lane by lane. The arithmetic hides the wait for the row `ahead`, and for any
  /// row that is needed `later`. Each line of the row `before` goes out just before its terms are
  /// overwritten.
  template <bool Keep, class Later, class Stream = NoStream>
  STERNWAY_INLINE static V sum_terms(const T* scores, int64_t count, int64_t ahead, Later later, C shift,
                                     C* kept, Stream before = {}) {
    constexpr int64_t kBlock = 16 * kStep;  // short enough for a sum not to drift
    const Terms rule{broadcast<V>(shift)};
    const int64_t body = (count - 1) / kWidth * kWidth;
    V total{};
    V sum{};
    int64_t at = 0;
    while (true) {
      for (const int64_t end = min(at + kBlock, body) - kStep; at <= end; at += kStep) {
        STERNWAY_UNROLL
        for (int i = 0; i < kStep; i += kLineElements) {
          prefetch(scores, ahead + at + i);
          if constexpr (!std::is_null_pointer_v<Later>) prefetch(later, at + i);
        }
        add_terms<kTogether, Keep>(rule, scores, kept, at, sum, before);
      }
      if (at + kStep > body) break;
      // What the total cannot hold starts the next block.
      const V rounded = total + sum;
      sum -= rounded - total;
      total = rounded;
    }
    before.write_up_to(count);
    NoStream none;
    for (; at < body; at += kWidth) {
      prefetch(scores, ahead + at);
      add_terms<1, Keep>(rule, scores, kept, at, sum, none);
    }
    // The last vector overlaps the one before.
    V last{};
    prefetch(scores, ahead + count - 1);
    add_terms<1, Keep>(rule, scores, kept, count - kWidth, last, none);
    return total + (sum + keep(~first_lanes<V>(body + kWidth - count), last));
  }

  [[gnu::noinline]] static V sum_and_keep(const RowTile<T>& tile, const T* scores, const T* grad, C shift) {
    return sum_terms<true>(scores, tile.classes, tile.scores_ahead, grad, shift, tile.terms);
  }

  [[gnu::noinline]] static V sum_and_stream(const RowTile<T>& tile, const T* scores, C shift) {
    const C* const terms = tile.terms;
    return sum_terms<true>(scores, tile.classes, tile.scores_ahead, scores + tile.to_next_scores, shift,
                           tile.terms,
                           scaled_stream(terms, tile.late->grad, tile.classes, tile.late->factor));
  }

  template <bool Keep>
  static bool measure_rows(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    V sums[kWidth];
    for (int f = tile.frames; f < kWidth; ++f) sums[f] = V{};
    for (int f = 0; f < tile.frames; ++f) {
      const T* const scores = tile.scores + f * tile.score_stride;
      const C shift = tile.shifts[f] = Terms::shift_of(scores, tile);
      sums[f] = sum_terms<Keep>(scores, tile.classes, tile.scores_ahead, nullptr, shift,
                                Keep ? tile.terms + f * tile.terms_stride : nullptr);
    }
    const V totals = reduce_each(sums, Plus());
    store(tile.totals, totals);
    return conclude(tile, totals);
  }

  STERNWAY_INLINE static bool conclude(const RowTile<T>& tile, V totals) {
    const auto used = first_lanes<V>(tile.frames);
    const V shifts = keep(used, load(tile.shifts));
    const V sums = totals / Terms::unit(shifts);
    store(tile.sums, sums);
    if constexpr (Terms::kCanFail) {
      // A gradient's factor must not underflow.
      const bool unscaled = tile.grad == nullptr || tile.scale == 0;
      const V scale = abs(broadcast<V>(unscaled ? 1 : tile.scale));
      const auto fits = (sums < kLargestRatio) & ~(scale < totals * Format<C>::kSmallestNormal);
      return Terms::suit(shifts) && all_lanes(fits | ~used);
    }
    return true;
  }

  STERNWAY_INLINE static void write_row(const RowTile<T>& tile, const C* terms, T* grad, C factor) {
    scale_row(
        terms, grad, tile.classes, factor,
        [ grad, ahead = tile.grad_ahead ](int64_t at)
            __attribute__((always_inline)) { prefetch(grad, ahead + at); });
  }
};

/// Rows of log-probabilities, which need only be checked for NaN and +inf.
template <class T>
struct PlainRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  /// Calls `beside(at)` after each cache line.
  template <class Beside>
  STERNWAY_INLINE static bool is_below_infinity(const T* scores, int64_t count, const Beside& beside) {
    auto below = load(scores + count - kWidth) < kInfinity<C>;
    int64_t at = 0;
    for (; at + kLineElements <= count; at += kLineElements) {
      STERNWAY_UNROLL
      for (int k = 0; k < kLineElements; k += kWidth) below &= load(scores + at + k) < kInfinity<C>;
      beside(at);
    }
    for (; at + kWidth < count; at += kWidth) below &= load(scores + at) < kInfinity<C>;
    return all_lanes(below);
  }

  /// Sets the sum of frame `f`, and asks for the row ahead.
  template <class Beside>
  STERNWAY_INLINE static void check(const RowTile<T>& tile, int f, const Beside& beside) {
    const T* const scores = tile.scores + f * tile.score_stride;
    prefetch(scores, tile.scores_ahead + tile.classes - 1);
    const bool sound = is_below_infinity(
        scores, tile.classes, [&](int64_t at) __attribute__((always_inline)) {
          prefetch(scores, tile.scores_ahead + at);
          beside(at);
        });
    tile.sums[f] = sound ? 1 : static_cast<C>(__builtin_nan(""));
  }

  static bool measure(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    for (int f = 0; f < tile.frames; ++f) check(tile, f, [](int64_t /*at*/) {});
    return true;
  }

  static bool write(const RowTile<T>& tile) {
    (tile.late != nullptr ? stream : clear_and_mark)(tile);
    return true;
  }

  static void clear_and_mark(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    const int64_t count = tile.classes;
    for (int f = tile.frames - 1; f >= 0; --f) {
      T* const grad = tile.grad + f * tile.grad_stride;
      check(
          tile, f, [&](int64_t at) __attribute__((always_inline)) {
            prefetch(grad, tile.grad_ahead + at);
            STERNWAY_UNROLL
            for (int k = 0; k < kLineElements; k += kWidth) store_bits(grad + at + k, Stored<T>{});
          });
      prefetch(grad, tile.grad_ahead + count - 1);
      for (int64_t at = count - count % kLineElements; at < count; at += kWidth)
        store_bits(grad + min(at, count - kWidth), Stored<T>{});
    }
    const FrameRows rows(tile.grad, tile.grad_stride, tile.frames);
    for (int slot = 0; slot < tile.slots; ++slot) {
      const Stored<T> values = narrow<T>(load(tile.posteriors + slot * kWidth) * -tile.scale);
      const int64_t at = tile.class_of_slot[slot];
      STERNWAY_UNROLL
      for (int f = kWidth - 1; f >= 0; --f) store_bits(rows[f] + at, values[f]);
    }
  }

  /// `terms` is zero but for the target's classes, which each row overwrites.
  static void stream(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    for (int f = tile.frames - 1; f >= 0; --f) {
      for (int slot = 0; slot < tile.slots; ++slot)
        tile.terms[tile.class_of_slot[slot]] = tile.posteriors[slot * kWidth + f] * -tile.scale;
      auto row = scaled_stream(tile.terms, tile.grad + f * tile.grad_stride, tile.classes, 1);
      const T* const later = tile.scores + f * tile.score_stride + tile.to_next_scores;
      check(
          tile, f, [&](int64_t at) __attribute__((always_inline)) {
            prefetch(later, at);
            row.template keep_ahead<kLineElements>(at);
          });
      row.write_up_to(tile.classes);
    }
  }

  /// For a row of any length.
  static bool is_sound(const T* scores, int64_t count, bool needs_finite) {
    const bool below = count < kWidth ? all_lanes(load_partial(scores, count) < kInfinity<C>)
                                      : is_below_infinity(scores, count, [](int64_t /*at*/) {});
    return below && (!needs_finite || max_of(scores, count) > -kInfinity<C>);
  }

  static double value_of(const T* score) { return load_partial(score, 1)[0]; }
};

}  // namespace sternway::cpu::STERNWAY_ISA
