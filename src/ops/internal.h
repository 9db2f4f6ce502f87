#pragma once

// Operators that the tape and the value types need, and that are not public.
#include <utility>
#include <vector>

#include "sternway/options.h"
#include "sternway/tensor.h"

namespace sternway {

/// The sum of two dense tensors of one shape and any dtype that has gradients.
Tensor add(const Tensor& a, const Tensor& b);

// These take dense float32 or float64, which `widened_values` makes of any floating value.
Tensor subtract(const Tensor& a, const Tensor& b);
Tensor negated(const Tensor& a);
Tensor multiply(const Tensor& a, const Tensor& b);
Tensor exponential(const Tensor& a);
/// Reduces the axes that `logsumexp` would.
Tensor sum(const Tensor& x, const LogsumexpOptions& options);
/// A view of `shape` that repeats `sums` along those axes.
Tensor spread(const Tensor& sums, const Dims& shape, const LogsumexpOptions& options);

Tensor widened_values(const Tensor& x);
Tensor in_dtype_of(const Tensor& x, const Tensor& model);

/// A new tensor that holds `value`, cast to `dtype`, everywhere.
Tensor filled(std::string_view op, const Dims& shape, DType dtype, Device device, double value);

/// A pair (input row, output row) for each input row that is added to an output row.
using RowLinks = std::vector<std::pair<std::int64_t, std::int64_t>>;

/// The other arguments are as in `RowGroups`; errors name `caller`.
Tensor sum_rows(std::string_view caller, const Tensor& x, const Dims& input_rows, const Dims& output_rows,
                const RowLinks& links, std::uint64_t fill = 0);

/// `shape` with `rows` in place of its first `replaced` axes.
Dims with_rows(Dims rows, const Dims& shape, int replaced);

}  // namespace sternway
