#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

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
  /// The axis of the signal, which becomes [frames, frame_length]; only -1 gives [frame_length, frames].
  int axis = -1;
  /// Zeros before and after the signal.
  std::array<std::int64_t, 2> pad{};
  /// For axis -1, [..., frames, frame_length] instead of [..., frame_length, frames].
  bool frames_first = false;
};

struct OverlapAddOptions {
  /// As for `frame`, so it counts the axes of the result.
  int axis = -1;
  bool frames_first = false;
};

/// `mean` averages over the batch; CTC first divides each loss by max(its target length, 1).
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

struct TransducerOptions {
  /// For `tdt_loss` only: the frames that each duration logit stands for, such as {0, 1, 2, 3, 4}.
  std::vector<std::int64_t> durations{};
  /// For `tdt_loss` only: it is taken from the log-weight of every arc.
  double sigma = 0;
  /// May count from the end of the token logits.
  std::int64_t blank = 0;
  Reduction reduction = Reduction::none;
  /// False takes the scores as log-weights, normalised or not; the gradient is then minus the posterior.
  bool from_logits = true;
  /// An infinite loss becomes 0.
  bool zero_infinity = false;
  /// FastEmit: the token gradient counts each label's posterior 1 + this many times. The loss is unchanged.
  double fastemit_lambda = 0;
  /// A label that leaves frame t of T gains this times (T - 1) / 2 - t in log-weight.
  double delay_penalty = 0;
  /// Cuts each sequence's token gradient to [-clamp, clamp], before the reduction and `loss_grad` scale it.
  std::optional<double> clamp{};
};

}  // namespace sternway
