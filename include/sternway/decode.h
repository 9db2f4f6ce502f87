#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "sternway/tensor.h"

namespace sternway {

struct GreedyDecodeOptions {
  /// May count from the end.
  std::int64_t blank = 0;
  bool batch_first = false;
  /// Called on the calling thread with the fraction that is done: every few hundredths of a second, and with
  /// 1 at the end. An exception from it ends the call.
  std::function<void(double)> progress{};
};

struct BeamDecodeOptions {
  /// The prefixes that are kept after each frame: from 1 to 65,536.
  std::int64_t beam_width = 16;
  /// From 1 to `beam_width`.
  std::int64_t n_best = 1;
  /// These three are as in `GreedyDecodeOptions`.
  std::int64_t blank = 0;
  bool batch_first = false;
  std::function<void(double)> progress{};
};

struct Hypothesis {
  std::vector<std::int64_t> tokens;
  /// The log of the summed probability of the paths that spell `tokens` and stayed in the beam.
  double score = 0;
  /// The frame at which each token starts on the most probable of those paths.
  std::vector<std::int64_t> frames;

  bool operator==(const Hypothesis&) const = default;
};

/// Per sequence, the best class of each frame, with repeats merged and blanks dropped. A tie goes to the
/// lowest class.
///
/// `log_probs` and `input_lengths` are as in `ctc_loss`, on the CPU. NaN or +inf in a frame throws
/// ValueError, since labels cannot show it.
std::vector<std::vector<std::int64_t>> ctc_greedy_decode(const Tensor& log_probs,
                                                         const Tensor& input_lengths = {},
                                                         const GreedyDecodeOptions& options = {});

/// Per sequence, up to `n_best` hypotheses of a prefix beam search: best first, and equal scores in the order
/// of their tokens. Scores are exact when the beam has room for every prefix, and lower bounds otherwise.
///
/// `log_probs` is taken as it is, normalised or not. There is always a hypothesis, if only one without
/// tokens: it scores 0 for no frames, -inf after a frame that is all -inf, and NaN after NaN or +inf in any
/// frame.
std::vector<std::vector<Hypothesis>> ctc_beam_decode(const Tensor& log_probs,
                                                     const Tensor& input_lengths = {},
                                                     const BeamDecodeOptions& options = {});

}  // namespace sternway
