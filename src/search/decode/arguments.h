#pragma once

// The argument checks that all decoders share.
#include <string_view>
#include <vector>

#include "base/check.h"
#include "ops/sequence_checks.h"
#include "tensor/tensor_data.h"

namespace sternway::search {

/// A search cannot pause within a pass over the beam. At this width one takes some milliseconds.
inline constexpr int64_t kWidestBeam = 65'536;

struct Batch {
  View scores;
  FrameLayout layout;
  /// A copy, so that a `progress` that changes the caller's cannot mislead the decoder.
  std::vector<int64_t> lengths;
  int64_t blank;
};

inline Batch checked_batch(std::string_view op, const Tensor& log_probs, const Tensor& input_lengths,
                           int64_t blank, bool batch_first) {
  check_host_scores(op, log_probs);
  check_on_cpu(op, "input_lengths", input_lengths);
  const FrameLayout layout = checked_frames(op, "log_probs", log_probs, input_lengths, batch_first);
  blank = checked_blank(op, "log_probs", layout.classes, blank);
  const Integers given = integers_of(detail::kernel_view(input_lengths));
  std::vector<int64_t> lengths(layout.batch);
  for (int64_t sequence = 0; sequence < layout.batch; ++sequence)
    lengths[sequence] = layout.length(sequence, given);
  return {log_probs.view(), layout, std::move(lengths), blank};
}

inline void check_beam(std::string_view op, int64_t beam_width, int64_t n_best) {
  if (beam_width < 1 || beam_width > kWidestBeam) {
    fail(op, "beam_width is ", beam_width, ", but must be from 1 to ", kWidestBeam);
  }
  if (n_best < 1 || n_best > beam_width) {
    fail(op, "n_best is ", n_best, ", but must be from 1 to beam_width, which is ", beam_width);
  }
}

}  // namespace sternway::search
