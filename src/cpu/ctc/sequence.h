#pragma once

#include <algorithm>
#include <cstddef>

#include "rules/sequences.h"
#include "sternway/context.h"

namespace sternway::cpu {

/// One sequence of a CTC call. Its classes are contiguous.
template <class T>
struct CtcSequence {
  const T* scores;
  int64_t score_stride;
  /// Null for the loss alone.
  T* grad;
  int64_t grad_stride;
  /// From these scores and this gradient to those of the next sequence, for prefetching.
  int64_t to_next_scores;
  int64_t to_next_grad;
  int64_t frames;
  int64_t classes;
  Integers labels;
  int64_t label_count;
  /// What the gradient is multiplied by.
  double scale;
  /// The whole gradient is too large to stay in the cache.
  bool streams;
  /// If given, its threads share the rows of a large alphabet.
  const Context* team = nullptr;
};

/// Rough times of a sequence's two kinds of work.
constexpr int64_t nanoseconds_for_rows(int64_t frames, int64_t classes) { return frames * classes / 2; }
constexpr int64_t nanoseconds_for_lattice(int64_t frames, int64_t labels) {
  return frames * (30 + 2 * std::min(labels, frames));
}

template <class T>
int64_t ctc_scratch_bytes(const CtcSequence<T>& sequence, const CtcOptions& options);

/// Returns the loss before `zero_infinity`, and writes the gradient of the frames.
template <class T>
double solve_ctc(const CtcSequence<T>& sequence, const CtcOptions& options, std::byte* scratch);

}  // namespace sternway::cpu
