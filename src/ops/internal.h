#pragma once

// Operators that the tape and the value types need, and that are not public.
#include <utility>
#include <vector>

#include "sternway/tensor.h"

namespace sternway {

/// The sum of two floating tensors of one shape.
Tensor add(const Tensor& a, const Tensor& b);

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
