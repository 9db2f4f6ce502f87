// An operator from outside sternway whose gradient is row-sparse.
#pragma once

#include <sternway/values.h>

/// The rows of `table` (float32, [height, width]) that `ids` (int64, [N]) name, as [N, width]. Ragged ids
/// give a ragged result. The table's gradient holds only the rows that were looked up.
sternway::Tensor embedding(const sternway::Tensor& table, const sternway::Tensor& ids);
