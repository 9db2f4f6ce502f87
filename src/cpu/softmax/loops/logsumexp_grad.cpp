// g * exp(x - y) is taken as exp(x) times a factor g * exp(-y), which a whole slice shares. The lines can
// then be walked as one run, in aligned vectors, whatever their width.
#include "cpu/softmax/loops/logsumexp_grad.h"

#include "cpu/simd/math.h"
#include "cpu/simd/streaming.h"

namespace sternway::cpu {
namespace STERNWAY_ISA {
namespace {

constexpr int kTogether = 4;
/// exp(x) is scaled by 2^this, which exceeds exp(-y), so that it underflows no sooner than exp(x - y).
constexpr int kScale = 24;
static_assert(kScale * kLn2 > kLargestLogsumexp);

/// The factors of consecutive elements, where each line has one. A vector lies in at most two lines.
template <class T>
struct LineFactors {
  using V = Vector<T>;
  /// A window into these is a mask, and cheaper than a comparison with a count.
  static constexpr IntsOf<V> kSigns[2] = {IntsOf<V>{}, IntsOf<V>{} - 1};

  /// Those of the next `count` elements, at most a vector.
  STERNWAY_INLINE V take(int64_t count) {
    const auto* const line_end = reinterpret_cast<const Lane<IntsOf<V>>*>(kSigns) + kLanes<T>;
    const auto is_past_line = load_bits<IntsOf<V>>(line_end - min<int64_t>(left, kLanes<T>)) < 0;
    const V both = is_past_line ? broadcast<V>(factor[1]) : broadcast<V>(factor[0]);
    left -= count;
    // All ones where the line has ended. A branch would be mispredicted at most widths.
    const int64_t ended = (left - 1) >> 63;
    factor -= ended;
    left += width & ended;
    return both;
  }

  STERNWAY_INLINE void scale(V (&terms)[kTogether]) {
    if (left > kTogether * kLanes<T>) {
      left -= kTogether * kLanes<T>;
      STERNWAY_UNROLL
      for (V& term : terms) term *= *factor;
    } else {
      STERNWAY_UNROLL
      for (V& term : terms) term *= take(kLanes<T>);
    }
  }

  const T* factor;
  int64_t width;
  /// The elements that remain of the line.
  int64_t left = width;
};

/// The same where each column has one. The first vector of `factors` is repeated after the last column.
template <class T>
struct ColumnFactors {
  STERNWAY_INLINE Vector<T> take(int64_t count) {
    const Vector<T> taken = load(factors + column);
    column += count;
    column = column >= width ? column - width : column;
    return taken;
  }

  STERNWAY_INLINE void scale(Vector<T> (&terms)[kTogether]) {
    STERNWAY_UNROLL
    for (Vector<T>& term : terms) term *= take(kLanes<T>);
  }

  const T* factors;
  int64_t width;
  int64_t column = 0;
};

template <class T>
void fill_factors(const ExpLines<T>& job) {
  constexpr T kUndoScale = 1 / (Format<T>::kTermUnit * (1 << kScale));
  const int64_t count = job.per_line ? job.lines : job.width;
  for (int64_t at = 0; at < count; at += kLanes<T>) {
    const int64_t part = min<int64_t>(count - at, kLanes<T>);
    store(job.factors + at,
          exp(-load_partial(job.y + at, part)) * kUndoScale * load_partial(job.g + at, part));
  }
  store(job.factors + count, load(job.factors));
}

template <bool Streams, class T, class Factors>
void write_gradient(const T* x, T* x_grad, int64_t count, Factors factors) {
  using V = Vector<T>;
  constexpr int kStep = kLanes<T>;
  constexpr int kSpan = kTogether * kStep;
  constexpr int kLineElements = kCacheLineBytes / sizeof(T);
  constexpr int64_t kAhead = 4096 / sizeof(T);
  int64_t at = 0;
  const auto write_singly_up_to = [&](int64_t end) __attribute__((always_inline)) {
    for (int64_t part = 0; (part = min<int64_t>(end - at, kStep)) > 0; at += part) {
      V term[1] = {load_partial(x + at, part)};
      exp_terms<kScale>(term);
      store_partial(x_grad + at, term[0] * factors.take(part), part);
    }
  };

  write_singly_up_to(min(count, bytes_to_next_line(x_grad) / int64_t{sizeof(T)}));
  for (; at + kSpan <= count; at += kSpan) {
    V terms[kTogether];
    STERNWAY_UNROLL
    for (int i = 0; i < kTogether; ++i) terms[i] = load(x + at + i * kStep);
    exp_terms<kScale>(terms);
    factors.scale(terms);
    STERNWAY_UNROLL
    for (int i = 0; i < kSpan; i += kLineElements) {
      prefetch(x, at + kAhead + i);
      if constexpr (Streams) {
        stream_line(reinterpret_cast<char*>(x_grad + at + i),
                    reinterpret_cast<const char*>(terms + i / kStep));
      } else {
        prefetch(x_grad, at + kAhead + i);
        STERNWAY_UNROLL
        for (int k = i; k < i + kLineElements; k += kStep) store(x_grad + at + k, terms[k / kStep]);
      }
    }
  }
  write_singly_up_to(count);
  if constexpr (Streams) finish_streaming();
}

template <class T>
void run(const ExpLines<T>& job) {
  fill_factors(job);
  const auto write = [&](auto factors) {
    const int64_t count = job.lines * job.width;
    job.streams ? write_gradient<true>(job.x, job.x_grad, count, factors)
                : write_gradient<false>(job.x, job.x_grad, count, factors);
  };
  job.per_line ? write(LineFactors<T>{job.factors, job.width})
               : write(ColumnFactors<T>{job.factors, job.width});
}

constexpr LogsumexpGradLoops kLoops{{kLanes<float>, run<float>}, {kLanes<double>, run<double>}};

}  // namespace
}  // namespace STERNWAY_ISA

template <>
const LogsumexpGradLoops& compiled_loops<LogsumexpGradLoops, STERNWAY_ISA::kInstructionSet>() {
  return STERNWAY_ISA::kLoops;
}

}  // namespace sternway::cpu
