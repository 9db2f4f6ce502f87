#pragma once

// Batches of scores and labels, in any of their forms, as a start, a stride and a length per sequence; and
// which lengths and labels are valid.
#include <algorithm>
#include <span>

#include "base/portable.h"
#include "sternway/options.h"
#include "sternway/view.h"

namespace sternway {

/// The inputs of a sequence loss. Only its derivatives have `kLossGrad`, and only the second has `kVector`.
enum LossInput : std::uint8_t { kLogits, kTargets, kInputLengths, kTargetLengths, kLossGrad, kVector };

/// `options.blank` counted from the front.
template <class Options>
int64_t blank_index(const Options& options, int64_t classes) {
  return options.blank < 0 ? options.blank + classes : options.blank;
}

/// A label is any class but the blank.
STERNWAY_HOST_DEVICE inline bool is_valid_label(int64_t label, int64_t classes, int64_t blank) {
  return label >= 0 && label < classes && label != blank;
}

/// A count of frames or labels must fit in the room that there is for them.
STERNWAY_HOST_DEVICE inline bool is_valid_length(int64_t length, int64_t capacity) {
  return length >= 0 && length <= capacity;
}

/// Strided int32 or int64 values; `data` is null when there are none.
struct Integers {
  const void* data = nullptr;
  int64_t stride = 1;
  bool wide = true;

  STERNWAY_HOST_DEVICE int64_t operator[](int64_t index) const {
    return wide ? static_cast<const int64_t*>(data)[index * stride]
                : static_cast<const std::int32_t*>(data)[index * stride];
  }

  /// The same values with another origin and step, both in elements.
  STERNWAY_HOST_DEVICE Integers restrided(int64_t origin, int64_t step) const {
    if (data == nullptr) return {};
    return {static_cast<const char*>(data) + origin * (wide ? 8 : 4), step, wide};
  }
};

/// Along axis 0 of `view`, which may be undefined.
inline Integers integers_of(const View& view) {
  if (!view.defined) return {};
  return {view.data(), view.rank() == 0 ? 0 : view.strides[0], view.dtype == DType::int64};
}

/// Where the frames of scores, or of their gradient, lie. Strides are in elements.
struct FrameLayout {
  int64_t batch = 0;
  /// The padded length, or the longest ragged one.
  int64_t frames = 0;
  int64_t classes = 0;
  int64_t sequence_stride = 0;
  int64_t frame_stride = 0;
  int64_t class_stride = 0;
  /// Null unless ragged.
  const int64_t* splits = nullptr;

  STERNWAY_HOST_DEVICE int64_t start(int64_t sequence) const {
    return splits != nullptr ? splits[sequence] * frame_stride : sequence * sequence_stride;
  }

  /// The frames that a sequence occupies, padding included.
  STERNWAY_HOST_DEVICE int64_t capacity(int64_t sequence) const {
    return splits != nullptr ? splits[sequence + 1] - splits[sequence] : frames;
  }

  STERNWAY_HOST_DEVICE int64_t length(int64_t sequence, const Integers& lengths) const {
    return lengths.data != nullptr ? lengths[sequence] : capacity(sequence);
  }
};

inline int64_t longest_sequence(std::span<const int64_t> splits) {
  int64_t longest = 0;
  for (std::size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

inline FrameLayout frame_layout_of(const View& scores, bool batch_first) {
  const auto splits = scores.sequence_splits;
  if (!splits.empty()) {
    return {std::ssize(splits) - 1, longest_sequence(splits), scores.shape[1], 0,
            scores.strides[0],      scores.strides[1],        splits.data()};
  }
  const int batch_axis = batch_first ? 0 : 1;
  const int time_axis = 1 - batch_axis;
  // Without frames the buffer may be null, and nothing may be added to that.
  const int64_t sequence_stride = scores.shape[time_axis] == 0 ? 0 : scores.strides[batch_axis];
  return {scores.shape[batch_axis], scores.shape[time_axis],   scores.shape[2],
          sequence_stride,          scores.strides[time_axis], scores.strides[2]};
}

/// Where the labels lie: in padded rows, or one sequence after another, which is what ragged labels are too.
struct TargetLayout {
  Integers labels;
  Integers lengths;
  /// Null unless ragged.
  const int64_t* splits = nullptr;
  bool padded = false;
  /// The length of a padded row, or else the count of all labels.
  int64_t capacity = 0;
  int64_t row_stride = 0;

  STERNWAY_HOST_DEVICE int64_t length(int64_t sequence) const {
    if (splits != nullptr) return splits[sequence + 1] - splits[sequence];
    return lengths.data != nullptr ? lengths[sequence] : capacity;
  }

  /// The labels that a sequence takes up. An invalid length takes more than there are, since it hides where
  /// the concatenated labels of later sequences start.
  STERNWAY_HOST_DEVICE int64_t claimed(int64_t sequence) const {
    const int64_t count = length(sequence);
    return is_valid_length(count, capacity) ? count : capacity + 1;
  }

  /// Whether a sequence's labels can be found, given what earlier sequences and all sequences have `claimed`.
  /// With concatenated labels left over, no sequence can be sure which are its own.
  STERNWAY_HOST_DEVICE bool holds(int64_t sequence, int64_t before, int64_t total) const {
    if (padded) return is_valid_length(length(sequence), capacity);
    return total >= capacity && is_valid_length(length(sequence), capacity - before);
  }

  /// `before` is the sum of the lengths of all earlier sequences.
  STERNWAY_HOST_DEVICE Integers labels_of(int64_t sequence, int64_t before) const {
    return labels.restrided(padded ? sequence * row_stride : before * labels.stride, labels.stride);
  }
};

inline TargetLayout target_layout_of(const View& targets, const View& lengths) {
  TargetLayout layout{integers_of(targets), integers_of(lengths)};
  layout.splits = targets.sequence_splits.empty() ? nullptr : targets.sequence_splits.data();
  layout.padded = layout.splits == nullptr && targets.rank() == 2;
  layout.capacity = targets.shape[layout.padded ? 1 : 0];
  if (layout.padded) {
    layout.row_stride = targets.strides[0];
    layout.labels.stride = targets.strides[1];
  }
  return layout;
}

}  // namespace sternway
