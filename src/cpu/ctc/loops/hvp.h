#pragma once

// The vector loops of the Hessian-vector product. rules/ctc/hvp.h has the method, and table.h the terms.
#include "cpu/ctc/loops/table.h"

namespace sternway::cpu {

/// One sequence's rows. `C` is float or double.
template <class C>
struct HvpRows {
  const C* scores;
  std::int64_t score_stride;
  const C* vector;
  std::int64_t vector_stride;
  C* product;
  std::int64_t product_stride;
  std::int64_t classes;
  /// Null when every class has the slot of its own number.
  const std::int32_t* class_of_slot;
  bool from_logits;
  /// What the product is multiplied by.
  C scale;
};

struct HvpOutcome {
  TotalWeight total;
  bool met_deep_score;
  /// NaN if a row is invalid.
  double slope;
};

template <class C>
struct HvpLoops {
  /// The memory that `solve` needs. Here and there, `shape.saved_frames` is a whole number of tiles.
  std::int64_t (*bytes)(const LatticeShape& shape);
  /// Writes the product on the exponent route. The results hold only if the total is trustworthy.
  HvpOutcome (*solve)(const HvpRows<C>& rows, const LatticeShape& shape, std::uintptr_t memory);
  /// Writes the softmax's part of one frame's product, and returns <p, v>, or NaN for an invalid row.
  double (*write_row)(const HvpRows<C>& rows, std::int64_t frame);
};

struct HvpLoopSet : HvpLoops<float>, HvpLoops<double> {};

}  // namespace sternway::cpu
