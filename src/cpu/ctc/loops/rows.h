#pragma once

// The softmax and gradient of a `RowTile` (table.h): whole rows of a large alphabet, with classes in the
// lanes. A row has at least a vector, is read once, and is written once. From logits the gradient is
//     (exps[class] - posterior[class] * exp_sum) * (grad_scale / exp_sum)
// so the target's few classes are corrected in `exps`, and then the whole row is multiplied by one factor.
#include "cpu/ctc/loops/scale.h"
#include "cpu/ctc/loops/tiles.h"
#include "cpu/simd/row_maximum.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Exponentials shifted by the row's maximum, which suits any scores. Their sum is at most their number, so
/// the gradient's factor underflows no sooner than it must.
template <class T>
struct ByMaximum {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr bool kCanFail = false;

  STERNWAY_INLINE explicit ByMaximum(V shift) : offset(offset_for(shift)) {}

  STERNWAY_INLINE static C shift_of(const T* scores, const RowTile<T>& tile) {
    return max(-Format<C>::kLargest, max_of(scores, tile.classes));
  }
  /// The result for a score equal to the shift.
  STERNWAY_INLINE static V exp_at_shift(V /*shifts*/) { return broadcast<V>(1); }

  /// Leaves each exponential as the product of `scores` and `powers`.
  template <int N>
  STERNWAY_INLINE void split(V (&scores)[N], V (&powers)[N]) const {
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) scores[i] += offset;
    split_nonpositive<0>(scores, powers);
    exp_of_rest(scores);
  }

  V offset;
};

/// The same shifted by the blank's score, which saves the pass for the maximum.
template <class T>
struct ByBlank : ExpNearBlank {
  static constexpr bool kCanFail = true;
  using ExpNearBlank::ExpNearBlank;

  STERNWAY_INLINE static float shift_of(const T* scores, const RowTile<T>& tile) {
    return widen<T>(broadcast<Stored<T>>(load_bits<Lane<Stored<T>>>(scores + tile.blank)))[0];
  }
  STERNWAY_INLINE static Floats exp_at_shift(Floats shifts) { return of_blank(shifts); }
};

/// The `RowLoops` for logits, with `Exp` one of the two above.
template <class T, class Exp>
class SoftmaxRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kTogether = 4;
  static constexpr int kStep = kTogether * kWidth;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

 public:
  static bool sum(const RowTile<T>& tile) { return tile.exps ? sum_rows<true>(tile) : sum_rows<false>(tile); }

  static bool write(const RowTile<T>& given) {
    // Kept exponentials are the same to write whatever their shift, so one copy of that code will do.
    if (given.exps_stride != 0) return SoftmaxRows<T, ByMaximum<T>>::write_from_exps(given);
    const RowTile<T> tile = given;
    for (int f = tile.frames - 1; f >= 0; --f) {
      T* const grad = tile.grad + f * tile.grad_stride;
      const T* const scores = tile.scores + f * tile.score_stride;
      const C shift = Exp::shift_of(scores, tile);
      if (Exp::kCanFail) prefetch(scores, tile.scores_ahead + tile.blank);
      const C total = reduce_sum(tile.pending != nullptr ? sum_and_stream(tile, scores, shift)
                                                         : sum_and_keep(tile, scores, grad, shift));
      tile.shifts[f] = shift;
      tile.exp_sums[f] = total;
      for (int slot = 0; slot < tile.slots; ++slot)
        tile.exps[tile.class_of_slot[slot]] -= tile.posteriors[slot * kWidth + f] * total;
      if (tile.pending != nullptr) {
        *tile.pending = {grad, tile.grad_scale / total};
      } else {
        write_row(tile, tile.exps, grad, tile.grad_scale / total);
      }
    }
    return store_sums(tile, load(tile.exp_sums));
  }

  /// Corrects the kept `exps` of all the tile's frames a column at a time, and writes the rows.
  [[gnu::noinline]] static bool write_from_exps(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    const V exp_sums = load(tile.exp_sums);
    const FrameRows rows(tile.exps, tile.exps_stride, tile.frames);
    for (int slot = 0; slot < tile.slots; ++slot) {
      const int64_t at = tile.class_of_slot[slot];
      const V rest = rows.column(at) - load(tile.posteriors + slot * kWidth) * exp_sums;
      STERNWAY_UNROLL
      for (int f = kWidth - 1; f >= 0; --f) rows[f][at] = rest[f];
    }
    const V factors = tile.grad_scale / exp_sums;
    for (int f = tile.frames - 1; f >= 0; --f)
      write_row(tile, tile.exps + f * tile.exps_stride, tile.grad + f * tile.grad_stride, factors[f]);
    return true;
  }

  static void write_pending(const RowTile<T>& tile) {
    const int64_t count = tile.classes;
    scaled_stream(tile.exps, tile.pending->grad, count, tile.pending->factor).write_up_to(count);
    finish_streaming();
  }

 private:
  /// Adds the exponentials of the `N` vectors from `at` on to `sum`, and with `Keep` stores them.
  template <int N, bool Keep, class Stream>
  STERNWAY_INLINE static void add_exps(const Exp& rule, const T* scores, C* kept, int64_t at, V& sum,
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

  /// Sums a row's exponentials by lane, and with `Keep` stores them. Meanwhile it prefetches the row `ahead`
  /// and any needed `later`, and streams out each line of the row `before` just before overwriting its exps.
  template <bool Keep, class Later, class Stream = NoStream>
  STERNWAY_INLINE static V sum_exps(const T* scores, int64_t count, int64_t ahead, Later later, C shift,
                                    C* kept, Stream before = {}) {
    constexpr int64_t kChunk = 16 * kStep;  // short enough for a sum not to drift
    const Exp rule{broadcast<V>(shift)};
    const int64_t body = (count - 1) / kWidth * kWidth;
    V total{};
    V sum{};
    int64_t at = 0;
    while (true) {
      for (const int64_t end = min(at + kChunk, body) - kStep; at <= end; at += kStep) {
        STERNWAY_UNROLL
        for (int i = 0; i < kStep; i += kLineElements) {
          prefetch(scores, ahead + at + i);
          if constexpr (!std::is_null_pointer_v<Later>) prefetch(later, at + i);
        }
        add_exps<kTogether, Keep>(rule, scores, kept, at, sum, before);
      }
      if (at + kStep > body) break;
      // Compensated summation: what the total cannot hold starts the next chunk.
      const V rounded = total + sum;
      sum -= rounded - total;
      total = rounded;
    }
    before.write_up_to(count);
    NoStream none;
    for (; at < body; at += kWidth) {
      prefetch(scores, ahead + at);
      add_exps<1, Keep>(rule, scores, kept, at, sum, none);
    }
    // The last vector overlaps the one before.
    V last{};
    prefetch(scores, ahead + count - 1);
    add_exps<1, Keep>(rule, scores, kept, count - kWidth, last, none);
    return total + (sum + keep(~first_lanes<V>(body + kWidth - count), last));
  }

  /// These two run `sum_exps` while the row's gradient is prefetched, or the pending row is streamed out.
  [[gnu::noinline]] static V sum_and_keep(const RowTile<T>& tile, const T* scores, const T* grad, C shift) {
    return sum_exps<true>(scores, tile.classes, tile.scores_ahead, grad, shift, tile.exps);
  }

  [[gnu::noinline]] static V sum_and_stream(const RowTile<T>& tile, const T* scores, C shift) {
    const auto before = scaled_stream(tile.exps, tile.pending->grad, tile.classes, tile.pending->factor);
    const T* const later = scores + tile.to_next_scores;
    return sum_exps<true>(scores, tile.classes, tile.scores_ahead, later, shift, tile.exps, before);
  }

  template <bool Keep>
  [[gnu::noinline]] static bool sum_rows(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    V sums[kWidth];
    for (int f = tile.frames; f < kWidth; ++f) sums[f] = V{};
    for (int f = 0; f < tile.frames; ++f) {
      const T* const scores = tile.scores + f * tile.score_stride;
      const C shift = tile.shifts[f] = Exp::shift_of(scores, tile);
      sums[f] = sum_exps<Keep>(scores, tile.classes, tile.scores_ahead, nullptr, shift,
                               Keep ? tile.exps + f * tile.exps_stride : nullptr);
    }
    const V exp_sums = reduce_each(sums, Plus());
    store(tile.exp_sums, exp_sums);
    return store_sums(tile, exp_sums);
  }

  /// Stores the sums of exp(score - shift), and returns whether every row is within the range of `Exp`.
  STERNWAY_INLINE static bool store_sums(const RowTile<T>& tile, V exp_sums) {
    const auto used = first_lanes<V>(tile.frames);
    const V shifts = keep(used, load(tile.shifts));
    const V sums = exp_sums / Exp::exp_at_shift(shifts);
    store(tile.sums, sums);
    if constexpr (Exp::kCanFail) {
      // A gradient's factor must not underflow.
      const bool unscaled = tile.grad == nullptr || tile.grad_scale == 0;
      const V scale = abs(broadcast<V>(unscaled ? 1 : tile.grad_scale));
      const auto fits = (sums < kLargestRatio) & ~(scale < exp_sums * Format<C>::kSmallestNormal);
      return Exp::accepts(shifts) && all_lanes(fits | ~used);
    }
    return true;
  }

  STERNWAY_INLINE static void write_row(const RowTile<T>& tile, const C* exps, T* grad, C factor) {
    scale_row(
        exps, grad, tile.classes, factor,
        [ grad, ahead = tile.grad_ahead ](int64_t at)
            __attribute__((always_inline)) { prefetch(grad, ahead + at); });
  }
};

/// The `RowLoops` for log-probabilities: a check for NaN and +inf, and a gradient that is 0 off the target.
template <class T>
struct LogProbRows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  /// Whether a row has no NaN or +inf. Calls `beside(at)` after each cache line.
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

  /// Sets the sum of frame `f` to 1 or NaN, and prefetches the row ahead.
  template <class Beside>
  STERNWAY_INLINE static void check(const RowTile<T>& tile, int f, const Beside& beside) {
    const T* const scores = tile.scores + f * tile.score_stride;
    prefetch(scores, tile.scores_ahead + tile.classes - 1);
    const bool valid = is_below_infinity(
        scores, tile.classes, [&](int64_t at) __attribute__((always_inline)) {
          prefetch(scores, tile.scores_ahead + at);
          beside(at);
        });
    tile.sums[f] = valid ? 1 : static_cast<C>(__builtin_nan(""));
  }

  static bool sum(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    for (int f = 0; f < tile.frames; ++f) check(tile, f, [](int64_t /*at*/) {});
    return true;
  }

  /// Zeroes each gradient row while its scores are checked, and then scatters the posteriors.
  static bool write(const RowTile<T>& given) {
    if (given.pending != nullptr) return stream(given);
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
      const Stored<T> values = narrow<T>(load(tile.posteriors + slot * kWidth) * -tile.grad_scale);
      const int64_t at = tile.class_of_slot[slot];
      STERNWAY_UNROLL
      for (int f = kWidth - 1; f >= 0; --f) store_bits(rows[f] + at, values[f]);
    }
    return true;
  }

  /// Streams each gradient row out of `exps`, which is zero but for the target's classes.
  [[gnu::noinline]] static bool stream(const RowTile<T>& given) {
    const RowTile<T> tile = given;
    for (int f = tile.frames - 1; f >= 0; --f) {
      for (int slot = 0; slot < tile.slots; ++slot)
        tile.exps[tile.class_of_slot[slot]] = tile.posteriors[slot * kWidth + f] * -tile.grad_scale;
      auto row = scaled_stream(tile.exps, tile.grad + f * tile.grad_stride, tile.classes, 1);
      const T* const later = tile.scores + f * tile.score_stride + tile.to_next_scores;
      check(
          tile, f, [&](int64_t at) __attribute__((always_inline)) {
            prefetch(later, at);
            row.template keep_ahead<kLineElements>(at);
          });
      row.write_up_to(tile.classes);
    }
    return true;
  }

  /// This one takes a row of any length.
  static bool is_valid_row(const T* scores, int64_t count, bool needs_finite) {
    const bool below = count < kWidth ? all_lanes(load_partial(scores, count) < kInfinity<C>)
                                      : is_below_infinity(scores, count, [](int64_t /*at*/) {});
    return below && (!needs_finite || max_of(scores, count) > -kInfinity<C>);
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
