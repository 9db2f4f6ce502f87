#pragma once

// The arithmetic of the slice operators, whatever the order in which a loop visits the elements. Each finds a
// maximum (unless it is a gradient taken from a result), sums a term per element, turns the two into
// factors, and applies those to every element.
#include <tuple>

#include "cpu/simd/math.h"
#include "cpu/simd/streaming.h"
#include "cpu/softmax/loops/slices.h"

namespace sternway::cpu::STERNWAY_ISA {

struct WholeVector {
  template <class T>
  STERNWAY_INLINE VectorFor<T> operator()(const T* source) const {
    return load(source);
  }
};

/// Prefetches for a loop that takes a vector of each of `N` lines per step, and so as many cache lines. Lines
/// that adjoin are fetched in the order of memory, which the hardware's own prefetcher then helps with.
template <class T, int N>
class Lookahead {
 public:
  /// For the lines that begin `ahead` elements from `first`.
  STERNWAY_INLINE Lookahead(const T* first, int64_t ahead, int64_t stride, int64_t width)
      : next_(reinterpret_cast<std::uintptr_t>(first) + static_cast<std::uintptr_t>(ahead) * sizeof(T)),
        stride_(stride == width ? 0 : static_cast<std::uintptr_t>(stride) * sizeof(T)) {}

  STERNWAY_INLINE void step() {
    if (stride_ == 0) [[likely]] {
      STERNWAY_UNROLL
      for (unsigned i = 0; i < N * sizeof(Stored<T>); i += kCacheLineBytes) prefetch_address(next_ + i);
      next_ += N * sizeof(Stored<T>);
    } else {
      STERNWAY_UNROLL
      for (unsigned line = 0; line < N; ++line) prefetch_address(next_ + line * stride_);
      next_ += sizeof(Stored<T>);
    }
  }

 private:
  std::uintptr_t next_;
  /// In bytes; 0 if the lines adjoin.
  std::uintptr_t stride_;
};

template <SliceOp Op, class T>
class SliceRule {
 public:
  using Element = T;
  using Real = Compute<T>;
  using V = VectorFor<T>;

  static constexpr bool kShifts = Op != SliceOp::softmax_grad && Op != SliceOp::log_softmax_grad;
  static constexpr bool kCaches = Op == SliceOp::softmax || Op == SliceOp::logsumexp_grad;
  static constexpr bool kWrites = Op != SliceOp::logsumexp;

  static constexpr int kLineElements = kCacheLineBytes / sizeof(T);

  struct Factors {
    V first;
    V second;
  };

  explicit SliceRule(const SliceBlock& block)
      : x_(static_cast<const T*>(block.x)),
        g_(static_cast<const T*>(block.g)),
        y_(static_cast<T*>(block.y)),
        x_stride_(block.x_stride),
        g_stride_(block.g_stride),
        y_stride_(block.y_stride),
        safe_(block.safe) {}

  /// The same rule with `line` as its first. Operands with one element per slice are not moved along.
  STERNWAY_INLINE SliceRule from_line(int64_t line) const {
    SliceRule moved = *this;
    moved.x_ = x(line, 0);
    if constexpr (!kShifts) moved.g_ = g(line, 0);
    if constexpr (kWrites) moved.y_ = y(line, 0);
    return moved;
  }

  /// The same rule with its result elsewhere.
  STERNWAY_INLINE SliceRule writing_to(T* target) const {
    SliceRule moved = *this;
    moved.y_ = target;
    return moved;
  }

  STERNWAY_INLINE const T* x(int64_t line, int64_t at) const { return x_ + line * x_stride_ + at; }
  STERNWAY_INLINE const T* g(int64_t line, int64_t at) const { return g_ + line * g_stride_ + at; }
  STERNWAY_INLINE T* y(int64_t line, int64_t at) const { return y_ + line * y_stride_ + at; }

  STERNWAY_INLINE void prefetch_inputs(int64_t line, int64_t x_at, int64_t g_at) const {
    prefetch(x_, line * x_stride_ + x_at);
    if constexpr (!kShifts) prefetch(g_, line * g_stride_ + g_at);
  }

  STERNWAY_INLINE void prefetch_result(int64_t line, int64_t at) const {
    if constexpr (kWrites) prefetch(y_, line * y_stride_ + at);
  }

  template <int N>
  STERNWAY_INLINE Lookahead<T, N> look_ahead_in_x(int64_t lines, int64_t elements, int64_t width) const {
    return {x_, lines * x_stride_ + elements, x_stride_, width};
  }
  template <int N>
  STERNWAY_INLINE Lookahead<T, N> look_ahead_in_g(int64_t lines, int64_t width) const {
    return {g_, lines * g_stride_, g_stride_, width};
  }
  template <int N>
  STERNWAY_INLINE Lookahead<T, N> look_ahead_in_y(int64_t lines, int64_t width) const {
    return {y_, lines * y_stride_, y_stride_, width};
  }

  /// What is added to a slice's elements. With +inf, only logsumexp has an answer.
  STERNWAY_INLINE static V shift_for(V maximum) {
    return offset_for(Op == SliceOp::logsumexp ? min(broadcast<V>(Format<Real>::kLargest), maximum)
                                               : maximum);
  }

  /// What `make_terms` takes.
  template <class Load = WholeVector>
  STERNWAY_INLINE V argument(int64_t line, int64_t at, V shift, const Load& fetch = {}) const {
    if constexpr (Op == SliceOp::softmax_grad) {
      const V weight = fetch(x(line, at));
      return weight * unmasked(weight, fetch(g(line, at)));
    } else if constexpr (Op == SliceOp::log_softmax_grad) {
      return fetch(g(line, at));
    } else if constexpr (Op == SliceOp::logsumexp) {
      return min(V{}, fetch(x(line, at)) + shift);
    } else {
      return fetch(x(line, at)) + shift;
    }
  }

  /// Exponentials that are kept carry a power of two, which cancels against their sum. It keeps them normal
  /// for as long as the quotient is not 0, so subnormal results cost no extra step.
  template <int N>
  STERNWAY_INLINE static void make_terms(V (&arguments)[N]) {
    if constexpr (kShifts) exp_terms<kCaches ? 8 * static_cast<int>(sizeof(Real)) : 0>(arguments);
  }

  /// For `count` slices from `first` on, one per lane. This is where logsumexp writes its result.
  STERNWAY_INLINE Factors conclude(V maximum, V sum, int64_t first, int64_t count) const {
    if constexpr (Op == SliceOp::logsumexp) {
      const V result = maximum + log(sum / Format<Real>::kTermUnit);
      if (count == kLanesFor<T>) {
        store_result(y_ + first, result);
      } else {
        store_partial(y_ + first, result, count);
      }
      return {result, V{}};
    } else if constexpr (Op == SliceOp::log_softmax) {
      return {shift_for(maximum), log(sum / Format<Real>::kTermUnit)};
    } else if constexpr (Op == SliceOp::softmax) {
      return {safe_ ? keep(sum != 0, 1 / sum) : 1 / sum, V{}};
    } else if constexpr (Op == SliceOp::logsumexp_grad) {
      return {keep(sum != 0, 1 / sum),
              unmasked(sum, count == kLanesFor<T> ? load(g_ + first) : load_partial(g_ + first, count))};
    } else {
      return {sum, V{}};
    }
  }

  /// `term` is read only if `kCaches`.
  template <class Load = WholeVector>
  STERNWAY_INLINE V result(int64_t line, int64_t at, const void* term, const Factors& factors,
                           const Load& fetch = {}) const {
    if constexpr (Op == SliceOp::softmax) {
      return load_bits<V>(term) * factors.first;
    } else if constexpr (Op == SliceOp::logsumexp_grad) {
      return load_bits<V>(term) * factors.first * factors.second;
    } else if constexpr (Op == SliceOp::log_softmax) {
      // Adding the factors first would round the logarithm away at a large offset.
      return (fetch(x(line, at)) + factors.first) - factors.second;
    } else if constexpr (Op == SliceOp::softmax_grad) {
      const V weight = fetch(x(line, at));
      return weight * (unmasked(weight, fetch(g(line, at))) - factors.first);
    } else {
      return fma(exp(fetch(x(line, at))), -factors.first, fetch(g(line, at)));
    }
  }

  /// Writes `N` lines of at least one vector, given `term_at(line, vector, at)` and `factors_at(line,
  /// vector)`. The last vector overlaps the one before, so in place it has to be computed first.
  template <int N, class TermAt, class FactorsAt, class Visit>
  STERNWAY_INLINE void write_lines(int64_t width, const TermAt& term_at, const FactorsAt& factors_at,
                                   const Visit& visit) const {
    constexpr int kStep = kLanesFor<T>;
    const int64_t last = (width - 1) / kStep;
    V tails[N];
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i)
      tails[i] = result(i, width - kStep, term_at(i, last, width - kStep), factors_at(i, last));
    for (int64_t vector = 0; vector < last; ++vector) {
      const int64_t at = vector * kStep;
      visit(at);
      // All loads come first: behind a store that lies a multiple of 4 KiB away, a load has to wait.
      V results[N];
      if constexpr (Op == SliceOp::log_softmax_grad) {
        // `result`, with the steps of the exponentials interleaved.
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i) results[i] = load(x(i, at));
        exp(results);
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i)
          results[i] = fma(results[i], -factors_at(i, vector).first, load(g(i, at)));
      } else {
        STERNWAY_UNROLL
        for (int i = 0; i < N; ++i) results[i] = result(i, at, term_at(i, vector, at), factors_at(i, vector));
      }
      STERNWAY_UNROLL
      for (int i = 0; i < N; ++i) store_result(y(i, at), results[i]);
    }
    STERNWAY_UNROLL
    for (int i = 0; i < N; ++i) store_result(y(i, width - kStep), tails[i]);
  }

 private:
  /// `grad`, but 0 where it is infinite and `weight` is 0. log(0) and sqrt(0) send such a gradient back to a
  /// masked element, where it has no influence.
  STERNWAY_INLINE static V unmasked(V weight, V grad) {
    return ((weight == 0) & (abs(grad) == kInfinity<Real>)) ? V{} : grad;
  }

  const T* x_;
  const T* g_;
  T* y_;
  int64_t x_stride_;
  int64_t g_stride_;
  int64_t y_stride_;
  bool safe_;
};

/// The table of `Loop<SliceRule<Op, T>>::run` for every operator and dtype.
template <SliceForm Form, template <class> class Loop>
constexpr SliceLoops<Form> slice_table() {
  using Types = std::tuple<Float16, BFloat16, float, double>;
  constexpr int kTypes = std::tuple_size_v<Types>;
  static_assert(kTypes == kFloatingDTypes.size());
  return []<int... I>(std::integer_sequence<int, I...>) {
    return SliceLoops<Form>{
        kVectorBytes,
        {Loop<SliceRule<static_cast<SliceOp>(I / kTypes), std::tuple_element_t<I % kTypes, Types>>>::run...}};
  }
  (std::make_integer_sequence<int, kSliceOps * kTypes>());
}

}  // namespace sternway::cpu::STERNWAY_ISA
