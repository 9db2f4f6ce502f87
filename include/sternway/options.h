#pragma once

#include <array>
#include <cstdint>

#include "sternway/dims.h"

namespace sternway {

struct SoftmaxOptions {
  int axis = -1;
  /// A slice of -inf gives zeros instead of NaN.
  bool safe = false;
};

struct LogsumexpOptions {
  /// The axes to reduce; none means all.
  Dims axis{};
  bool keepdim = false;
};

struct FrameOptions {
  /// -1 or 0: where the signal runs. The two differ for a 1-D signal too, in the layout of the frames.
  int axis = -1;
  /// Zeros before and after the signal.
  std::array<std::int64_t, 2> pad{};
  /// For axis -1, [..., frames, frame_length] instead of [..., frame_length, frames].
  bool frames_first = false;
};

struct OverlapAddOptions {
  int axis = -1;
  bool frames_first = false;
};

/// `mean` divides each loss by max(its target length, 1) and averages over the batch.
enum class Reduction : std::uint8_t { none, sum, mean };

struct CtcOptions {
  /// May count from the end.
  std::int64_t blank = 0;
  Reduction reduction = Reduction::none;
  /// False takes the scores as log-weights, normalised or not; the gradient is then minus the posterior.
  bool from_logits = true;
  bool batch_first = false;
  /// An infinite loss becomes 0.
  bool zero_infinity = false;
  /// Divides each sequence's gradient, but not its loss, by its number of frames.
  bool norm_by_times = false;
};

struct CtcGradOptions {
  bool batch_first = false;
  bool norm_by_times = false;
};

}  // namespace sternway
