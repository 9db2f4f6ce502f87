#pragma once

// What each operator must give, worked out slowly in float64 straight from its definition.
#include <vector>

#include "array.h"
#include "sternway/options.h"

namespace sternway::table {

struct Approximate {
  double value = 0;
  /// The error allowed before the result is rounded to its dtype.
  double tolerance = 0;
};

/// An element about which the contract says nothing.
inline constexpr Approximate kUnspecified{0, -1};

struct Expected {
  /// Exact zeros.
  explicit Expected(const Dims& extents) : shape(extents), elements(extents.product()) {}

  Array rounded_to(DType dtype) const;

  Dims shape;
  std::vector<Approximate> elements;
};

/// How a set of axes, which is all of them if empty, divides an array.
struct Slices {
  Slices(const Dims& shape, const Dims& axes, bool keepdim = false);

  Dims reduced_shape;
  int64_t count = 1;
  int64_t length = 1;
  /// For each element, its slice and its place in it.
  std::vector<int64_t> slice;
  std::vector<int64_t> place;
};

namespace reference {

/// The relative error allowed to a sum of `terms` exponentials: 8 roundings for exp, the division and the
/// like, and a random walk of half a rounding per term.
double sum_error(DType dtype, int64_t terms);

Expected softmax(const Array& x, const Dims& axes, bool safe);
Expected log_softmax(const Array& x, int axis);
Expected softmax_grad(const Array& y, const Array& y_grad, int axis);
Expected log_softmax_grad(const Array& y, const Array& y_grad, int axis);
Expected logsumexp(const Array& x, const LogsumexpOptions& options);
Expected logsumexp_grad(const Array& x, const Array& y_grad, const Dims& axes);

/// A result that only moves elements: for each of its own, the source's, or -1 for a zero.
struct Gather {
  Dims shape;
  std::vector<int64_t> sources;
};

Gather framing(const Dims& signal, int64_t length, int64_t hop, const FrameOptions& options);
/// The part of `whole` from `start` on `axis`.
Gather section(const Dims& whole, int axis, int64_t start, int64_t extent);
/// Whole rows of `row` elements, in a result of the given shape.
Gather rows(const Dims& shape, const std::vector<int64_t>& source_rows, int64_t row);

Array gather(const Array& source, const Gather& map);
/// The transpose of `gather`. The contract fixes the order of these sums, so they are exact: in the order of
/// `parts` or its reverse, in the dtype of computation, rounded once; integers wrap.
Array scatter_add(const Array& parts, const Gather& map, const Dims& shape, bool backwards = false);

Array cast(const Array& x, DType dtype);

}  // namespace reference
}  // namespace sternway::table
