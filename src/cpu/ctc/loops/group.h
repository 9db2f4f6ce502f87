#pragma once

// The vector loop for short sequences. A target of a few labels leaves most of a vector of positions empty,
// so this loop takes a group of sequences at once, one in each lane. table.h defines the other terms.
#include <cstdint>

#include "base/dispatch.h"

namespace sternway::cpu {

inline constexpr int kLargestGroup = 8;

/// One sequence of a group. It has at least a frame.
template <class T>
struct GroupMember {
  const T* scores;
  /// Null for the loss alone.
  T* grad;
  std::int64_t frames;
  std::int64_t labels;
  float grad_scale;
  /// Out: whether its numbers stayed in range. If not, it has no loss and its gradient is untouched.
  bool solved;
  double loss;
};

struct GroupShape {
  /// The most of any member.
  std::int64_t frames;
  std::int64_t labels;
  std::int64_t classes;
  bool has_grad;
};

template <class T>
struct Group {
  GroupShape shape;
  std::int64_t score_stride;
  std::int64_t grad_stride;
  std::int32_t blank;
  bool from_logits;
  /// [labels, lanes]: each member's target, and anything after its end.
  const std::int32_t* targets;
  /// One for each lane.
  GroupMember<T> members[kLargestGroup];
};

template <class T>
struct GroupLoops {
  int lanes;
  std::int64_t (*bytes)(const GroupShape& shape);
  /// `memory` has that many bytes, and starts on a cache line.
  void (*solve)(Group<T>& group, std::uintptr_t memory);
};

struct GroupLoopSet : GroupLoops<Float16>, GroupLoops<BFloat16>, GroupLoops<float> {};

}  // namespace sternway::cpu
