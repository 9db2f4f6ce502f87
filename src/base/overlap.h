#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "sternway/view.h"

namespace sternway {

/// The memory of one device. Each of a plug-in's buffers is an address space of its own.
struct AddressSpace {
  Backend backend;
  int device_index;
  std::uintptr_t buffer;

  friend auto operator<=>(const AddressSpace&, const AddressSpace&) = default;
};

struct ByteRange {
  AddressSpace space;
  std::uintptr_t begin;
  std::uintptr_t end;
};

/// From a view's lowest byte to past its highest; [0, 0) if it has no elements.
ByteRange byte_range(const View& view);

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
  using Place = std::pair<AddressSpace, std::uintptr_t>;

  /// From the end of each range to its beginning. The ranges are disjoint.
  std::map<Place, Place> ranges_;
};

}  // namespace sternway
