#include "base/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/backends.h"
#include "base/loop_nest.h"

namespace sternway {
namespace {

/// Where a view's first element lies.
struct Address {
  AddressSpace space;
  std::uintptr_t byte;

  friend auto operator<=>(const Address&, const Address&) = default;
};

Address address_of(const View& view) {
  const auto [backend, index] = view.device;
  const auto buffer = reinterpret_cast<std::uintptr_t>(view.buffer);
  const auto offset = static_cast<std::uintptr_t>(view.offset);
  return is_plugin(backend) ? Address{{backend, index, buffer}, offset}
                            : Address{{backend, index, 0}, buffer + offset};
}

}  // namespace

ByteRange byte_range(const View& view) {
  const auto [space, first] = address_of(view);
  const int64_t size = size_of(view.dtype);
  ByteRange range{space, first, first + static_cast<std::uintptr_t>(size)};
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 0) return {space, 0, 0};
    const int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size;
    range.begin += static_cast<std::uintptr_t>(std::min<int64_t>(reach, 0));
    range.end += static_cast<std::uintptr_t>(std::max<int64_t>(reach, 0));
  }
  return range;
}

bool same_elements(const View& a, const View& b) {
  if (address_of(a) != address_of(b) || size_of(a.dtype) != size_of(b.dtype) || a.shape != b.shape)
    return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

bool may_overlap(const View& a, const View& b) {
  const ByteRange first = byte_range(a);
  const ByteRange second = byte_range(b);
  return first.begin < second.end && second.begin < first.end && first.space == second.space;
}

std::optional<std::pair<std::size_t, std::size_t>> find_certain_overlap(std::span<const View* const> views) {
  std::vector<std::pair<Address, std::size_t>> order;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i] != nullptr && views[i]->numel() > 0) order.emplace_back(address_of(*views[i]), i);
  }
  std::sort(order.begin(), order.end());
  // Until two contiguous views overlap, the latest of them is the one that reaches furthest.
  std::optional<std::size_t> contiguous;
  for (std::size_t k = 0; k < order.size(); ++k) {
    const std::size_t index = order[k].second;
    if (k > 0 && order[k - 1].first == order[k].first) return std::pair(order[k - 1].second, index);
    if (!views[index]->is_contiguous()) continue;
    if (contiguous && may_overlap(*views[*contiguous], *views[index])) return std::minmax(*contiguous, index);
    contiguous = index;
  }
  return std::nullopt;
}

void ViewSet::insert(const View& view) {
  const ByteRange range = byte_range(view);
  if (range.begin == range.end) return;
  Place begin{range.space, range.begin};
  Place end{range.space, range.end};
  auto next = ranges_.upper_bound(begin);
  for (; next != ranges_.end() && next->second < end; next = ranges_.erase(next)) {
    begin = std::min(begin, next->second);
    end = std::max(end, next->first);
  }
  ranges_.emplace_hint(next, end, begin);
}

bool ViewSet::may_overlap(const View& view) const {
  const auto [space, begin, end] = byte_range(view);
  const auto next = ranges_.upper_bound({space, begin});
  return begin != end && next != ranges_.end() && next->second < Place{space, end};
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
