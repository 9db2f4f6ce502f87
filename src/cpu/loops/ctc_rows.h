#pragma once

// Frames of a large alphabet, where the time goes to memory: each row is read once and its gradient written
// once.
#include "cpu/loops/ctc.h"
#include "cpu/loops/simd_math.h"
#include "cpu/loops/simd_memory.h"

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

  /// Writes a `LateRow` in whole cache lines, each before `work` is overwritten there.
  class LateWriter {
   public:
    STERNWAY_INLINE LateWriter(const LateRow<T>& late, const C* work, int64_t count)
        : late_(late), work_(work) {
      if (late.grad == nullptr) return;
      done_ = min<int64_t>(-reinterpret_cast<std::uintptr_t>(late.grad) % kCacheLineBytes / sizeof(T), count);
      end_ = count - (count - done_) % kLineElements;
      scale(work, late.grad, done_, late.factor);
      scale(work + end_, late.grad + end_, count - end_, late.factor);
    }

    STERNWAY_INLINE void write_up_to(int64_t element) {
      for (; done_ < min(element, end_); done_ += kLineElements) {
        alignas(kCacheLineBytes) T line[kLineElements];
        STERNWAY_UNROLL
        for (int i = 0; i < kLineElements; i += kWidth)
          store(line + i, load(work_ + done_ + i) * late_.factor);
        stream_line(reinterpret_cast<char*>(late_.grad + done_), reinterpret_cast<const char*>(line));
      }
    }

   private:
    LateRow<T> late_;
    const C* work_;
    int64_t done_ = 0;
    int64_t end_ = 0;
  };

  static void write_late(const LateRow<T>& late, const C* work, int64_t count) {
    LateWriter(late, work, count).write_up_to(count);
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
    LateWriter writer(row.late != nullptr ? *row.late : LateRow<T>{nullptr, 0}, work, count);
    double total = 0;
    for (int64_t i = 0; i < count;) {
      const int64_t end = min(count, i + kBlock);
      V sum{};
      for (; i + kStep <= end; i += kStep) {
        prefetch_step(next, i);
        if (Keep && grad != nullptr) prefetch_step(grad, i);
        if constexpr (Keep) writer.write_up_to(i + kStep);
        V terms[kTogether];
        STERNWAY_UNROLL
        for (int k = 0; k < kTogether; ++k) terms[k] = load(scores + i + k * kWidth) - shift;
        exp_nonpositive(terms);
        STERNWAY_UNROLL
        for (int k = 0; Keep && k < kTogether; ++k) store(work + i + k * kWidth, terms[k]);
        sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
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

  template <class Source>
  static void scale(const Source* source, T* target, int64_t count, C factor) {
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i + kWidth <= count; i += kWidth) store(target + i, load(source + i) * factor);
    if (i < count) store_partial(target + i, load_partial(source + i, count - i) * factor, count - i);
  }

  static double value_of(const T* score) { return load_partial(score, 1)[0]; }

  static RowNorm softmax_row(const ScoreRow<T>& row) {
    const C shift = max_of(row.scores, row.classes);
    if (row.grad == nullptr) return {shift, sum_of_exp<false>(row, shift)};
    const double sum = sum_of_exp<true>(row, shift);
    for (int slot = 0; slot < row.slots; ++slot) {
      row.work[row.class_of_slot[slot]] -= row.posteriors[slot * kWidth] * static_cast<C>(sum);
    }
    const auto factor = static_cast<C>(row.scale / sum);
    if (row.late != nullptr) {
      *row.late = {row.grad, factor};
    } else {
      scale(row.work, row.grad, row.classes, factor);
    }
    return {shift, sum};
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
