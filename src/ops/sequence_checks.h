#pragma once

// The argument checks that the sequence losses, the aligner and the decoders share.
#include <optional>
#include <string_view>

#include "rules/sequences.h"
#include "sternway/tensor.h"

namespace sternway {

/// Values on an accelerator cannot be checked without a wait; the kernel checks those.
inline bool readable(const Tensor& tensor) { return !tensor.defined() || tensor.device() == kCpu; }

/// Checks that `lengths`, if defined, holds one for each of the `batch` sequences of `owner`, from 0 to
/// `longest`.
void check_lengths(std::string_view op, const char* name, const Tensor& lengths, const char* owner_name,
                   const Tensor& owner, int64_t batch, int64_t longest);

/// Checks the shape of the scores, which are called `name`, and their lengths, which may be undefined.
FrameLayout checked_frames(std::string_view op, const char* name, const Tensor& scores, const Tensor& lengths,
                           bool batch_first);

/// `tensor` may be undefined.
void check_on_cpu(std::string_view op, const char* name, const Tensor& tensor);

/// What `Operator::apply` would check, for a search that reads `log_probs` without a kernel.
void check_host_scores(std::string_view op, const Tensor& log_probs);

/// `blank` counted from the front.
int64_t checked_blank(std::string_view op, const char* name, int64_t classes, int64_t blank);

/// What a label may be: any class but the blank, or the wildcard.
struct Alphabet {
  const char* scores_name;
  int64_t classes;
  int64_t blank;
  std::optional<int64_t> wildcard{};
};

void check_targets(std::string_view op, const Tensor& targets, const Tensor& lengths, int64_t batch,
                   const Alphabet& alphabet);

}  // namespace sternway
