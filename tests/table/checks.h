#pragma once

// Each check makes its own data, runs an operator and its gradients, and judges them against the reference.
// The table calls them on chosen arguments, and the property tests on random ones.
#include <vector>

#include "trial.h"

namespace sternway::table {

/// `edges` gives each slice one hard trait, such as a NaN, a mask or a large offset.
enum class Scores : std::uint8_t { plain, edges };

void check_softmax(Trial& trial, const Dims& shape, DType dtype, const SoftmaxOptions& options,
                   const Arrangement& arrangement, Scores scores);
void check_log_softmax(Trial& trial, const Dims& shape, DType dtype, int axis, const Arrangement& arrangement,
                       Scores scores);
void check_logsumexp(Trial& trial, const Dims& shape, DType dtype, const LogsumexpOptions& options,
                     const Arrangement& arrangement, Scores scores);

/// frame, frame_grad and overlap_add.
void check_frame(Trial& trial, const Dims& signal, DType dtype, int64_t length, int64_t hop,
                 const FrameOptions& options, const Arrangement& arrangement);

/// concat, concat_grad and split, for pieces of `shape` with the given extents on `axis`.
void check_concat(Trial& trial, Dims shape, DType dtype, int axis, const std::vector<int64_t>& extents,
                  const Arrangement& arrangement);

void check_cast(Trial& trial, const Dims& shape, DType from, DType to, const Arrangement& arrangement);
void check_assign(Trial& trial, const Dims& shape, DType dtype, const Arrangement& arrangement);

}  // namespace sternway::table
