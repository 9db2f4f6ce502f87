#include "base/overlap.h"

#include <cstdlib>

#include "base/loop_nest.h"

namespace sternway {
namespace {

struct ByteRange {
  std::uintptr_t begin;
  std::uintptr_t end;
};

ByteRange byte_range(const View& view) {
  const auto first = reinterpret_cast<std::uintptr_t>(view.data());
  const int64_t size = size_of(view.dtype);
  ByteRange range{first, first + static_cast<std::uintptr_t>(size)};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 0) return {0, 0};
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size;
    (reach < 0 ? range.begin : range.end) += static_cast<std::uintptr_t>(reach);
  }
  return range;
}

}  // namespace

bool same_elements(const View& a, const View& b) {
  if (a.data() != b.data() || a.device != b.device || size_of(a.dtype) != size_of(b.dtype) ||
      a.shape != b.shape) {
    return false;
  }
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool may_overlap(const View& a, const View& b) {
  if (a.device != b.device) return false;
  const ByteRange first = byte_range(a);
  const ByteRange second = byte_range(b);
  return first.begin < second.end && second.begin < first.end;
}

bool may_overlap_itself(const View& view) {
  if (view.is_contiguous()) return false;
  const auto nest = plan_loops<1>(view.shape, {&view.strides});
  int64_t reach = 0;
  for (int loop = nest.rank - 1; loop >= 0; --loop) {
    const int64_t step = std::abs(nest.stride[0][loop]);
    if (step <= reach) return true;
    reach += step * (nest.extent[loop] - 1);
  }
  return false;
}

}  // namespace sternway
