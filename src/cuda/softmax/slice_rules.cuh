#pragma once

// The arithmetic of softmax and its relatives. Each reduces a slice to a maximum and a sum of terms, turns
// those into a shift and a factor, and maps every element with them. slice_kernels.cuh moves the data for all
// of them.
//
// A rule's `a` is its first input, and `b` its second: an element for the gradients, one value per slice for
// `Softmax`.
#include <cmath>

#include "cuda/device/reduce.cuh"

namespace sternway::cuda {

/// A half type cannot show the error of the one-instruction exp, and has half the time per element.
template <class T>
__device__ Compute<T> exp_for(Compute<T> x) {
  if constexpr (kIsHalf<T>) {
    return fast_exp2(x * 1.442695041F);
  } else if constexpr (std::is_same_v<T, float>) {
    return expf(x);
  } else {
    return exp(x);
  }
}

__device__ inline float log_of(float x) { return logf(x); }
__device__ inline double log_of(double x) { return log(x); }

/// `grad`, but 0 if it is infinite and `weight` is 0. log(0) and sqrt(0) send such a gradient back to a
/// masked element, where it has no influence.
template <class C>
__device__ C unmasked(C weight, C grad) {
  return weight == 0 && fabs(grad) == C{INFINITY} ? 0 : grad;
}

template <class C>
struct Totals {
  C max = -INFINITY;
  C sum = 0;

  /// What the terms are relative to. An infinite maximum would turn them into NaN.
  __device__ C shift() const { return max == C{INFINITY} || max == -C{INFINITY} ? 0 : max; }
};

template <class C>
struct Mapping {
  C shift;
  C factor;
};

template <class T>
struct Exponential {
  using Element = T;
  using C = Compute<T>;
  static constexpr bool kTakesMax = true;
  static constexpr bool kTwoInputs = false;
  static constexpr bool kReduces = false;

  /// The `a` that adds nothing to a slice.
  __device__ static T neutral() { return narrow<T>(-INFINITY); }
  /// The fast exp's error grows with the distance from the maximum, where terms no longer count.
  __device__ static C term(C a, C /*b*/, C shift) {
    return exp_for<std::conditional_t<sizeof(C) == 4, Float16, T>>(a - shift);
  }
};

/// softmax times the slice's `b`, which is also the gradient of logsumexp.
template <class T>
struct Softmax : Exponential<T> {
  using C = Compute<T>;
  bool safe;

  __device__ Mapping<C> mapping(Totals<C> totals, C b) const {
    if (totals.max == C{INFINITY}) return {0, NAN};
    return {totals.shift(), safe && totals.sum == 0 ? unmasked(totals.sum, b) * 0 : b / totals.sum};
  }
  __device__ static C result(C a, C /*b*/, Mapping<C> mapping) {
    return exp_for<T>(a - mapping.shift) * mapping.factor;
  }
};

template <class T>
struct LogSoftmax : Exponential<T> {
  using C = Compute<T>;

  __device__ Mapping<C> mapping(Totals<C> totals, C /*b*/) const {
    return {totals.shift(), totals.max == C{INFINITY} ? C{NAN} : log_of(totals.sum)};
  }
  // Two subtractions, because at a large offset shift + factor would round the factor away.
  __device__ static C result(C a, C /*b*/, Mapping<C> mapping) {
    return (a - mapping.shift) - mapping.factor;
  }
};

/// Its result is the factor, once per slice.
template <class T>
struct Logsumexp : Exponential<T> {
  using C = Compute<T>;
  static constexpr bool kReduces = true;

  __device__ Mapping<C> mapping(Totals<C> totals, C /*b*/) const {
    return {0, totals.shift() + log_of(totals.sum)};
  }
};

/// `a` is the forward result and `b` its gradient.
template <class T, bool Log>
struct SoftmaxGrad {
  using Element = T;
  using C = Compute<T>;
  static constexpr bool kTakesMax = false;
  static constexpr bool kTwoInputs = true;
  static constexpr bool kReduces = false;

  __device__ static T neutral() { return T{}; }
  __device__ static C term(C a, C b, C /*shift*/) { return Log ? b : a * unmasked(a, b); }
  __device__ Mapping<C> mapping(Totals<C> totals, C /*b*/) const { return {0, totals.sum}; }
  __device__ static C result(C a, C b, Mapping<C> mapping) {
    return Log ? b - exp_for<T>(a) * mapping.factor : a * (unmasked(a, b) - mapping.factor);
  }
};

/// The sum of `totals` as it would be had `max`, which is no smaller, been its maximum.
template <class Rule, class C>
__device__ C sum_under(Totals<C> totals, C max) {
  if (!Rule::kTakesMax || totals.max == max) return totals.sum;
  return totals.sum * exp_for<C>(totals.max - Totals<C>{max}.shift());
}

template <class Rule, class C>
__device__ Totals<C> merged(Totals<C> a, Totals<C> b) {
  const C max = Max()(a.max, b.max);
  return {max, sum_under<Rule>(a, max) + sum_under<Rule>(b, max)};
}

/// The totals of a `reduce_group`'s threads, for each of them. Uses slots 0 and 1.
template <class Rule, class C>
__device__ Totals<C> merged_over_group(Totals<C> mine, int group) {
  const C max = Rule::kTakesMax ? reduce_group(mine.max, group, 0, -C{INFINITY}, Max()) : mine.max;
  return {max, reduce_group(sum_under<Rule>(mine, max), group, 1, C{0}, Sum())};
}

}  // namespace sternway::cuda
