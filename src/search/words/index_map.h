#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace sternway::search {

/// A map from well-mixed 64-bit hashes to indices, which is emptied in constant time.
class IndexMap {
 public:
  void clear() {
    size_ = 0;
    if (++generation_ != 0) return;
    slots_.assign(slots_.size(), {});
    generation_ = 1;
  }

  /// The index that `hash` has. If it has none yet, it gets `fresh`.
  std::int32_t find_or_add(std::uint64_t hash, std::int32_t fresh) {
    for (std::size_t i = hash & mask_;; i = (i + 1) & mask_) {
      Slot& slot = slots_[i];
      if (slot.generation != generation_) {
        slot = {.hash = hash, .generation = generation_, .index = fresh};
        if (4 * ++size_ > mask_) grow();
        return fresh;
      }
      if (slot.hash == hash) return slot.index;
    }
  }

 private:
  /// It is empty unless it has the map's generation.
  struct Slot {
    std::uint64_t hash = 0;
    std::uint32_t generation = 0;
    std::int32_t index = 0;
  };

  [[gnu::noinline]] void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    mask_ = slots_.size() - 1;
    size_ = 0;
    for (const Slot& slot : old) {
      if (slot.generation == generation_) find_or_add(slot.hash, slot.index);
    }
  }

  std::size_t mask_ = 127;
  std::vector<Slot> slots_ = std::vector<Slot>(mask_ + 1);
  std::size_t size_ = 0;
  std::uint32_t generation_ = 1;
};

}  // namespace sternway::search
