#include "ops/sequence_checks.h"

#include "base/check.h"
#include "tensor/tensor_data.h"

namespace sternway {
namespace {

// Kernels number classes and labels with 32 bits.
constexpr int64_t kMostClasses = INT32_MAX - 1024;

void check_integers(std::string_view op, const char* name, const Tensor& tensor) {
  if (tensor.dtype() != DType::int32 && tensor.dtype() != DType::int64) {
    fail<TypeError>(op, name, " has dtype ", tensor.dtype(), ", but must be int32 or int64");
  }
}

/// A ragged value has lengths of its own.
void check_left_out(std::string_view op, const char* name, const Tensor& lengths, const char* owner_name,
                    const Tensor& owner) {
  if (lengths.defined() && owner.layout() == Layout::ragged)
    fail(op, name, " must be left out, since ", owner_name, " is ragged");
}

void check_target_shape(std::string_view op, const Tensor& targets, bool has_lengths, int64_t batch) {
  check_integers(op, "targets", targets);
  const Dims& shape = targets.shape();
  if (targets.layout() == Layout::ragged) {
    const auto sequences = std::ssize(detail::kernel_view(targets).sequence_splits) - 1;
    if (sequences != batch || (shape != Dims{shape[0]} && shape != Dims{shape[0], 1})) {
      fail(op, "targets has ", sequences, " sequences and shape ", shape, ", but must have ", batch,
           " sequences of single labels");
    }
  } else if (targets.layout() != Layout::dense ||
             (shape.size() != 1 && !(shape.size() == 2 && shape[0] == batch))) {
    fail(op, "targets is ", targets.layout(), " with shape ", shape, ", but must be padded [", batch,
         ", L], concatenated [sum L], or ragged");
  } else if (shape.size() == 1 && !has_lengths && batch != 1) {
    fail(op, "targets has shape ", shape, ", so it is concatenated and needs target_lengths for its ", batch,
         " sequences");
  }
}

void check_labels(std::string_view op, int64_t sequence, const Integers& labels, int64_t count,
                  const Alphabet& alphabet) {
  const int64_t classes = alphabet.classes;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t label = labels[i];
    if (is_valid_label(label, classes, alphabet.blank) || label == alphabet.wildcard) continue;
    if (label == alphabet.blank) {
      fail(op, "targets[", sequence, "][", i, "] is ", label,
           ", which is the blank; labels must differ from it");
    }
    fail(op, "targets[", sequence, "][", i, "] is ", label, ", but ", alphabet.scores_name, " has ", classes,
         " classes; labels must be in [0, ", classes, ")");
  }
}

}  // namespace

void check_lengths(std::string_view op, const char* name, const Tensor& lengths, const char* owner_name,
                   const Tensor& owner, int64_t batch, int64_t longest) {
  if (!lengths.defined()) return;
  check_integers(op, name, lengths);
  if (lengths.layout() != Layout::dense || lengths.shape() != Dims{batch}) {
    fail(op, name, " is ", lengths.layout(), " with shape ", lengths.shape(),
         ", but the batch needs a dense [", batch, "]");
  }
  if (!readable(lengths)) return;
  const Integers values = integers_of(lengths.view());
  for (int64_t i = 0; i < batch; ++i) {
    if (!is_valid_length(values[i], longest)) {
      fail(op, name, '[', i, "] is ", values[i], ", but ", owner_name, " has shape ", owner.shape(),
           "; it must be from 0 to ", longest);
    }
  }
}

FrameLayout checked_frames(std::string_view op, const char* name, const Tensor& scores, const Tensor& lengths,
                           bool batch_first) {
  const bool ragged = scores.layout() == Layout::ragged;
  if (scores.rank() != (ragged ? 2 : 3)) {
    fail(op, name, " has shape ", scores.shape(), ", but must be ",
         ragged        ? "[sum T, V] when ragged"
         : batch_first ? "[B, T, V]"
                       : "[T, B, V]");
  }
  const FrameLayout frames = frame_layout_of(detail::kernel_view(scores), batch_first);
  check_left_out(op, "input_lengths", lengths, name, scores);
  check_lengths(op, "input_lengths", lengths, name, scores, frames.batch, frames.frames);
  return frames;
}

void check_on_cpu(std::string_view op, const char* name, const Tensor& tensor) {
  if (!readable(tensor)) fail(op, name, " is on ", tensor.device(), ", but must be on the cpu");
}

void check_host_scores(std::string_view op, const Tensor& log_probs) {
  if (!log_probs.defined()) fail(op, "log_probs is undefined, but is required");
  check_on_cpu(op, "log_probs", log_probs);
  if (!is_floating(log_probs.dtype())) {
    fail<TypeError>(op, "log_probs has dtype ", log_probs.dtype(), ", but must be floating");
  }
  if (log_probs.layout() == Layout::selected_rows) {
    fail<TypeError>(op, "log_probs is ", log_probs.layout(), ", but must be dense or ragged");
  }
}

int64_t checked_blank(std::string_view op, const char* name, int64_t classes, int64_t blank) {
  if (classes > kMostClasses)
    fail(op, name, " has ", classes, " classes, but can have at most ", kMostClasses);
  if (blank < -classes || blank >= classes) {
    fail(op, "blank is ", blank, ", but ", name, " has ", classes, " classes; it must be in [", -classes,
         ", ", classes, ")");
  }
  return blank < 0 ? blank + classes : blank;
}

void check_targets(std::string_view op, const Tensor& targets, const Tensor& lengths, int64_t batch,
                   const Alphabet& alphabet) {
  check_target_shape(op, targets, lengths.defined(), batch);
  const TargetLayout layout = target_layout_of(detail::kernel_view(targets), detail::kernel_view(lengths));
  if (layout.capacity > kMostClasses) {
    fail(op, "targets has shape ", targets.shape(), ", but an axis can hold at most ", kMostClasses,
         " labels");
  }
  check_left_out(op, "target_lengths", lengths, "targets", targets);
  check_lengths(op, "target_lengths", lengths, "targets", targets, batch, layout.capacity);
  if (!readable(lengths)) return;
  if (!layout.padded) {
    int64_t total = 0;
    for (int64_t sequence = 0; sequence < batch; ++sequence) total += layout.length(sequence);
    if (total != layout.capacity) {
      fail(op, "target_lengths add up to ", total, ", but the concatenated targets hold ", layout.capacity,
           " labels");
    }
  }
  if (!readable(targets) || layout.capacity == 0) return;
  for (int64_t sequence = 0, before = 0; sequence < batch; before += layout.length(sequence++)) {
    check_labels(op, sequence, layout.labels_of(sequence, before), layout.length(sequence), alphabet);
  }
}

}  // namespace sternway
