#pragma once

// Frames of a large alphabet, where the time goes to memory: each row is read once and its gradient written
// once.
#include "cpu/loops/ctc.h"
#include "cpu/loops/simd_math.h"
#include "cpu/loops/streaming.h"

namespace sternway::cpu::STERNWAY_ISA {

template <class T>
struct Rows {
  using C = Compute<T>;
  using V = Vector<C>;
  static constexpr int kWidth = kLanes<C>;
  static constexpr int kTogether = 4;
  static constexpr int kStep = kTogether * kWidth;
  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  STERNWAY_INLINE static void prefetch_step(const T* row, int64_t first) {
    STERNWAY_UNROLL
    for (int i = 0; i < kStep; i += kLineElements) prefetch(row, first + i);
  }

  /// 0 if that is -inf.
  static C max_of(const T* scores, int64_t count) {
    V best[kTogether];
    for (V& each : best) each = broadcast<V>(-kInfinity<C>);
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      STERNWAY_UNROLL
      for (int k = 0; k < kTogether; ++k) best[k] = max(best[k], load(scores + i + k * kWidth));
    }
    for (; i < count; i += kWidth)
      best[0] = max(best[0], load_partial(scores + i, min<int64_t>(count - i, kWidth), -kInfinity<C>));
    const C largest = reduce_max(max(max(best[0], best[1]), max(best[2], best[3])));
    return largest > -kInfinity<C> ? largest : 0;
  }

  template <class Source>
  STERNWAY_INLINE static auto stream_of(const LateRow<T>& late, const Source* work, int64_t count) {
    const auto source = [work, factor = late.factor](int64_t at) {
      return narrow<T>(load(work + at) * factor);
    };
    return RowStream(late.grad, count, source);
  }

  static void write_late(const LateRow<T>& late, const C* work, int64_t count) {
    stream_of(late, work, count).write_up_to(count);
    finish_streaming();
  }

  /// The arithmetic hides the wait for the next row, and for the lines that the gradient will overwrite.
  template <bool Keep>
  static double sum_of_exp(const ScoreRow<T>& row, C shift) {
    constexpr int64_t kBlock = 64 * kStep;  // short enough for a float sum not to drift
    const T* const scores = row.scores;
    const T* const next = row.next;
    const T* const grad = row.late == nullptr ? row.grad : nullptr;
    C* const work = row.work;
    const int64_t count = row.classes;
    // Each line of the late row goes out before `work` is overwritten there.
    auto writer = stream_of(row.late != nullptr ? *row.late : LateRow<T>{nullptr, 0}, work, count);
    double total = 0;
    for (int64_t i = 0; i < count;) {
      const int64_t end = min(count, i + kBlock);
      V sum{};
      for (; i + kStep <= end; i += kStep) {
        prefetch_step(next, i);
        if (Keep && grad != nullptr) prefetch_step(grad, i);
        V terms[kTogether];
        STERNWAY_UNROLL
        for (int k = 0; k < kTogether; ++k) terms[k] = load(scores + i + k * kWidth) - shift;
        exp_nonpositive(terms);
        if constexpr (Keep) writer.template keep_ahead<kStep>(i);
        STERNWAY_UNROLL
        for (int k = 0; Keep && k < kTogether; ++k) store(work + i + k * kWidth, terms[k]);
        sum += sum_of(terms);
      }
      if constexpr (Keep) writer.write_up_to(end);
      for (; i < end; i += kWidth) {
        const V term =
            exp_nonpositive(load_partial(scores + i, min<int64_t>(end - i, kWidth), -kInfinity<C>) - shift);
        if constexpr (Keep) store(work + i, term);
        sum += term;
      }
      total += reduce_sum(sum);
    }
    return total;
  }

  /// The last vector overlaps the one before, so in place it has to be read first. `ahead` is how far on both
  /// rows are prefetched.
  template <class Source>
  STERNWAY_INLINE static void scale(const Source* source, T* target, int64_t count, C factor,
                                    int64_t ahead = 0) {
    if (count < kWidth) return store_partial(target, load_partial(source, count) * factor, count);
    const int64_t last = count - kWidth;
    const V tail = load(source + last) * factor;
    int64_t i = 0;
    for (; i + kLineElements <= last; i += kLineElements) {
      prefetch(source, i + ahead);
      prefetch(target, i + ahead);
      STERNWAY_UNROLL
      for (int k = 0; k < kLineElements; k += kWidth) store(target + i + k, load(source + i + k) * factor);
    }
    prefetch(source, last + ahead);
    prefetch(target, last + ahead);
    for (; i < last; i += kWidth) store(target + i, load(source + i) * factor);
    store(target + last, tail);
  }

  static void scale_rows(const ScaledRows<T>& given) {
    constexpr int64_t kAhead = 2048 / sizeof(T);
    const ScaledRows<T> job = given;
    const int64_t count = job.classes;
    const bool streams = job.streams && suits_streaming(job.target, count, job.target_stride);
    for (int64_t row = 0; row < job.rows; ++row) {
      const auto [factor, frames] = job.sequence[job.across_sequences ? row : 0];
      const T* const source = job.source + row * job.source_stride;
      T* const target = job.target + row * job.target_stride;
      if (job.frame + (job.across_sequences ? 0 : row) >= frames) {
        std::memset(static_cast<void*>(target), 0, static_cast<std::size_t>(count) * sizeof(T));
      } else if (streams) {
        prefetch_shared_line(target, job.target_stride + count);
        stream_of({target, factor}, source, count).write_up_to(count);
      } else if (source != target || factor != 1) {
        scale(source, target, count, factor, kAhead);
      }
    }
    if (streams) finish_streaming();
  }

  static double value_of(const T* score) { return load_partial(score, 1)[0]; }

  /// Takes the posteriors from the exponentials in `work`, and returns what makes those the gradient.
  STERNWAY_INLINE static C subtract_posteriors(const ScoreRow<T>& row, double sum) {
    C* const work = row.work;
    const std::int32_t* const classes = row.class_of_slot;
    const C* const posteriors = row.posteriors;
    for (int slot = 0, slots = row.slots; slot < slots; ++slot)
      work[classes[slot]] -= posteriors[slot * kWidth] * static_cast<C>(sum);
    return static_cast<C>(row.scale / sum);
  }

  static RowNorm softmax_row(const ScoreRow<T>& row) {
    const C shift = max_of(row.scores, row.classes);
    if (row.work == nullptr) return {shift, sum_of_exp<false>(row, shift)};
    const double sum = sum_of_exp<true>(row, shift);
    if (row.late != nullptr) {
      *row.late = {row.grad, subtract_posteriors(row, sum)};
    } else if (row.grad != nullptr) {
      finish_row(row, sum);
    }
    return {shift, sum};
  }

  static void finish_row(const ScoreRow<T>& row, double sum) {
    const C factor = subtract_posteriors(row, sum);
    if (row.late == nullptr) return scale(row.work, row.grad, row.classes, factor);
    stream_of({row.grad, factor}, row.work, row.classes).write_up_to(row.classes);
  }

  static RowNorm plain_row(const ScoreRow<T>& row) {
    const T* const scores = row.scores;
    const T* const next = row.next;
    T* const grad = row.grad;
    const int64_t count = row.classes;
    IntsOf<V> sound = IntsOf<V>{} - 1;
    int64_t i = 0;
    for (; i + kStep <= count; i += kStep) {
      prefetch_step(next, i);
      STERNWAY_UNROLL
      for (int k = 0; k < kTogether; ++k) {
        sound &= load(scores + i + k * kWidth) < kInfinity<C>;
        if (grad != nullptr) store_bits(grad + i + k * kWidth, Stored<T>{});
      }
    }
    for (; i < count; i += kWidth) {
      const int64_t rest = min<int64_t>(count - i, kWidth);
      sound &= load_partial(scores + i, rest) < kInfinity<C>;
      if (grad != nullptr) store_bits_partial(grad + i, Stored<T>{}, rest);
    }
    for (int slot = 0; grad != nullptr && slot < row.slots; ++slot) {
      const auto rounded = narrow<T>(broadcast<V>(-row.posteriors[slot * kWidth] * row.scale))[0];
      std::memcpy(grad + row.class_of_slot[slot], &rounded, sizeof(T));
    }
    return {0, all_lanes(sound) ? 1 : __builtin_nan("")};
  }
};

}  // namespace sternway::cpu::STERNWAY_ISA
