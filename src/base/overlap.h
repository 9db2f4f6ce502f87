#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <utility>

#include "sternway/view.h"

namespace sternway {

/// True if both views put every element at the same address and have elements of one size.
bool same_elements(const View& a, const View& b);

/// False only if the views certainly share no byte.
bool may_overlap(const View& a, const View& b);

/// The indices, the lower first, of two views that start at one address, or that are contiguous and share a
/// byte. Strided views may interleave without sharing an element. The views are on one device, or null.
std::optional<std::pair<std::size_t, std::size_t>> find_certain_overlap(std::span<const View* const> views);

/// False only if every index of the view certainly has an element of its own.
bool may_overlap_itself(const View& view);

/// `may_overlap` against many views at once, in logarithmic time.
class ViewSet {
 public:
  void insert(const View& view);
  bool may_overlap(const View& view) const;

 private:
  /// A back end, a device index, an address space and a byte in it.
  using Place = std::tuple<Backend, int, std::uintptr_t, std::uintptr_t>;

  static std::pair<Place, Place> range_of(const View& view);

  /// From the end of each range to its beginning. The ranges are disjoint.
  std::map<Place, Place> ranges_;
};

}  // namespace sternway
