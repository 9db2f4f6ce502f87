#pragma once

// The vector loops of the transducer losses. rules/transducer/lattice.h describes their three steps.
#include <cstddef>

#include "base/dispatch.h"
#include "rules/transducer/lattice.h"

namespace sternway::cpu {

/// Consecutive nodes of one frame.
template <class T>
struct NodeRun {
  std::int64_t count;
  const T* logits;
  std::int64_t stride;
  /// Each node's next label, or -1 at the last position.
  const std::int32_t* labels;
  Compute<T>* records;
};

/// What a row holds: `classes` token logits, and then `durations` more.
struct RowFormat {
  std::int64_t classes;
  std::int64_t blank;
  int durations;
  /// The length of a record.
  int fields;
  bool from_logits;
};

/// Rows of a gradient. They may be the rows of the logits themselves.
template <class T>
struct GradientRows {
  T* first;
  std::int64_t stride;
  /// They are written past the cache.
  bool streams;
};

/// What turns posteriors into a gradient, in the order in which it applies.
template <class C>
struct GradientFactors {
  C label_emphasis;
  C clamp;
  C scale;
};

template <class T>
struct NodeRowLoops {
  /// Step 1: fills the records.
  void (*measure)(const RowFormat&, const NodeRun<T>&);
  /// Step 3: writes the gradient, from records that hold posteriors.
  void (*write_gradient)(const RowFormat&, const NodeRun<T>&, const GradientFactors<Compute<T>>&,
                         const GradientRows<T>&);
  /// Sets every element of `count` rows.
  void (*fill)(const RowFormat&, std::int64_t count, Compute<T> value, const GradientRows<T>&);
};

/// Step 2, by the fast route. Both sweeps work in the same `memory`, which is aligned to 64.
template <class C>
struct SweepLoops {
  std::int64_t (*memory_bytes)(const TransducerLattice<C>&, bool keeps_shares);
  ForwardSummary (*forward)(const TransducerLattice<C>&, bool keeps_shares, std::byte* memory);
  /// Puts posteriors in the records, from the shares that `forward` kept.
  void (*backward)(const TransducerLattice<C>&, std::byte* memory);
};

/// Each converts to the loops of one type.
struct NodeRowLoopSet : NodeRowLoops<Float16>,
                        NodeRowLoops<BFloat16>,
                        NodeRowLoops<float>,
                        NodeRowLoops<double> {};
struct SweepLoopSet : SweepLoops<float>, SweepLoops<double> {};

}  // namespace sternway::cpu
