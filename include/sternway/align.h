#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "sternway/tensor.h"

namespace sternway {

struct AlignOptions {
  /// May count from the end.
  std::int64_t blank = 0;
  bool batch_first = false;
  /// An id outside [-1, V). Where a target has it, any number of frames, or none, may hold speech that the
  /// target leaves out.
  std::optional<std::int64_t> wildcard{};
  /// A frame of a wildcard scores max(blank, best class - penalty), and a wildcard that takes any frames pays
  /// ten times the penalty once. Not negative.
  double wildcard_penalty = 1.0;
  /// Called on the calling thread with the fraction that is done: every few hundredths of a second, and with
  /// 1 at the end. An exception from it ends the call.
  std::function<void(double)> progress{};
};

/// The frames [start, end) of one label of a target.
struct TokenSpan {
  std::int64_t token = 0;
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// The mean probability of those frames; 0 for a wildcard that takes none.
  double score = 0;
};

class Alignment {
 public:
  Alignment() = default;
  /// From its parts, as when one is read back from storage.
  Alignment(Tensor all_paths, Tensor all_scores, std::vector<std::vector<TokenSpan>> all_spans)
      : paths(std::move(all_paths)), scores(std::move(all_scores)), spans_(std::move(all_spans)) {}

  /// int64 [B, T]: the class of each frame, or the wildcard; -1 in padding, and where there is no path.
  Tensor paths;
  /// float64 [B]: the sum of the path's log-probabilities.
  Tensor scores;

  /// One span per label of that sequence's target, or none if it has no path. They live as long as this
  /// object. `sequence` may count from the end.
  std::span<const TokenSpan> spans(std::int64_t sequence) const;

 private:
  friend Alignment ctc_align(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                             const Tensor& target_lengths, const AlignOptions& options);

  std::vector<std::vector<TokenSpan>> spans_;
};

/// The most probable CTC path of each target, exactly as a float64 Viterbi search finds it.
///
/// The arguments are those of `ctc_loss`, on the CPU. `log_probs` is taken as it is, normalised or not. A
/// target that cannot fit, or that needs a class of -inf, has no path and score -inf. NaN or +inf in any of a
/// sequence's frames gives no path and score NaN. Nothing is recorded on the tape.
Alignment ctc_align(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths = {},
                    const Tensor& target_lengths = {}, const AlignOptions& options = {});

}  // namespace sternway
