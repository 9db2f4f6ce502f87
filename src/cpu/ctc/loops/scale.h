#pragma once

// Rows times a factor: all of ctc_loss_grad, and the last step of a large alphabet's gradient.
#include "cpu/ctc/loops/table.h"
#include "cpu/simd/streaming.h"

namespace sternway::cpu::STERNWAY_ISA {

/// A stream that writes source * factor past the cache, as far as its caller asks at a time.
template <class T, class Source>
STERNWAY_INLINE auto scaled_stream(const Source* source, T* target, int64_t count, Compute<T> factor) {
  return RowStream(target, count, [=](int64_t at) { return narrow_result<T>(load(source + at) * factor); });
}

/// Writes source * factor for a row of at least a vector, and calls `look_ahead(at)` for each cache line. The
/// last vector overlaps the one before, so in place it has to be read first.
template <class T, class Source, class LookAhead>
STERNWAY_INLINE void scale_row(const Source* source, T* target, int64_t count, Compute<T> factor,
                               const LookAhead& look_ahead) {
  constexpr int kWidth = kLanesFor<T>;
  constexpr int kLineElements = kCacheLineBytes / sizeof(T);
  constexpr int kStep = 4 * kWidth < kLineElements ? kLineElements : 4 * kWidth;
  const int64_t last = count - kWidth;
  const auto tail = load(source + last) * factor;
  int64_t i = 0;
  for (; i + kStep <= count - 1; i += kStep) {
    STERNWAY_UNROLL
    for (int k = 0; k < kStep; k += kWidth) {
      if (k % kLineElements == 0) look_ahead(i + k);
      store_result(target + i + k, load(source + i + k) * factor);
    }
  }
  for (; i < last; i += kWidth) {
    look_ahead(i);
    store_result(target + i, load(source + i) * factor);
  }
  look_ahead(count - 1);
  store_result(target + last, tail);
}

/// The same for an infinite or NaN factor. A zero stays zero, since that score has no influence on the loss.
template <class T>
void scale_nonzero(const T* source, T* target, int64_t count, Compute<T> factor) {
  for (int64_t at = 0; at < count; at += kLanesFor<T>) {
    const int64_t lanes = min<int64_t>(count - at, kLanesFor<T>);
    const auto values = lanes == kLanesFor<T> ? load(source + at) : load_partial(source + at, lanes);
    const auto products = keep(values != 0, values * factor);
    lanes == kLanesFor<T> ? store_result(target + at, products) : store_partial(target + at, products, lanes);
  }
}

template <class T>
void scale_rows(const ScaledRows<T>& given) {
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
    } else if (!__builtin_isfinite(factor)) {
      scale_nonzero(source, target, count, factor);
    } else if (streams) {
      prefetch_shared_line(target, job.target_stride + count);
      scaled_stream(source, target, count, factor).write_up_to(count);
    } else if (count < kLanesFor<T>) {
      store_partial(target, load_partial(source, count) * factor, count);
    } else if (source != target || factor != 1) {
      scale_row(
          source, target, count, factor, [=](int64_t at) __attribute__((always_inline)) {
            prefetch(source, at + kAhead);
            prefetch(target, at + kAhead);
          });
    }
  }
  if (streams) finish_streaming();
}

}  // namespace sternway::cpu::STERNWAY_ISA
