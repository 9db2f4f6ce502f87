#pragma once

#include "rules/attributes.h"

namespace sternway {

/// A signal [outer, samples, inner] and its frames, where frame f holds the samples from f * hop - pad
/// onwards. The frames are [outer, frames, length, inner], or with `frames_last` [outer, length, frames] and
/// inner is 1.
struct Framing {
  int64_t outer;
  int64_t samples;
  int64_t inner;
  int64_t frames;
  int64_t length;
  int64_t hop;
  int64_t pad;
  bool frames_last;
};

/// The axis that is cut, counted from the front of a signal of that rank.
inline int signal_axis(const FrameOptions& options, int rank) {
  return options.axis < 0 ? options.axis + rank : options.axis;
}

inline bool frames_come_last(const FrameOptions& options) {
  return options.axis == -1 && !options.frames_first;
}

inline Framing framing_of(const View& signal, const View& frames, const FrameAttributes& attributes) {
  const FrameOptions& options = attributes.options;
  const int rank = signal.rank();
  const int axis = signal_axis(options, rank);
  const bool frames_last = frames_come_last(options);
  const int64_t count = frames.shape[frames_last ? axis + 1 : axis];
  const int64_t length = frames.shape[frames_last ? axis : axis + 1];
  // The hop of a single frame is never taken, and may be large enough to overflow an index.
  const int64_t hop = count > 1 ? attributes.hop_length : std::max<int64_t>(length, 1);
  return {signal.shape.product(0, axis),
          signal.shape[axis],
          signal.shape.product(axis + 1, rank),
          count,
          length,
          hop,
          options.pad[0],
          frames_last};
}

/// The same framing with the inner axes taken as part of the samples, so that `inner` is 1.
inline Framing folded(Framing shape) {
  for (int64_t* count : {&shape.samples, &shape.length, &shape.hop, &shape.pad}) *count *= shape.inner;
  shape.inner = 1;
  return shape;
}

}  // namespace sternway
