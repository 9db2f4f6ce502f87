#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/interrupt.h"

namespace sternway::search {

/// A linear-probing table from 64-bit hashes to values. It keeps no keys, so equal hashes are equal keys.
///
/// It is told how many entries to expect, but takes memory only as they come: the room grows eightfold, in
/// steps that end on that number. So a false number costs little, and a true one leaves no room unused.
template <class Value>
class HashTable {
 public:
  explicit HashTable(std::uint64_t expected = 0) : expected_(expected), slots_(1) {}

  const Value* find(std::uint64_t hash) const {
    const Slot& slot = slots_[probe(hash)];
    return slot.is_empty() ? nullptr : &slot.value;
  }

  /// Adds an entry unless the hash has one. Returns the value that it then has.
  Value insert(std::uint64_t hash, const Value& value) {
    if (size_ == room_) grow();
    Slot& slot = slots_[probe(hash)];
    if (slot.is_empty()) {
      slot = {stored(hash), value};
      ++size_;
    }
    return slot.value;
  }

  void prefetch(std::uint64_t hash) const { __builtin_prefetch(&slots_[home(hash)]); }

 private:
#pragma pack(push, 4)
  struct Slot {
    std::uint64_t hash = 0;
    Value value{};

    bool is_empty() const { return hash == 0; }
  };
#pragma pack(pop)

  static constexpr std::uint64_t kGrowth = 8;
  static constexpr std::uint64_t kFirstRoom = 512;

  /// Never 0, which marks an empty slot.
  static std::uint64_t stored(std::uint64_t hash) { return hash | 1; }

  /// Slots are in the order of their hashes, so growing writes them in sequence.
  std::size_t home(std::uint64_t hash) const {
    return static_cast<std::size_t>(static_cast<__uint128_t>(stored(hash)) * slots_.size() >> 64);
  }

  /// The slot of `hash`, or the empty one where it belongs.
  std::size_t probe(std::uint64_t hash) const {
    std::size_t index = home(hash);
    while (slots_[index].hash != stored(hash) && !slots_[index].is_empty()) {
      if (++index == slots_.size()) index = 0;
    }
    return index;
  }

  [[gnu::noinline]] void grow() {
    std::uint64_t room = expected_ > room_ ? expected_ : 2 * room_ + 1;
    while (room / kGrowth > std::max(room_, kFirstRoom)) room /= kGrowth;
    // A quarter of the slots stay empty.
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(room + room / 3 + 1));
    room_ = room;
    InterruptMeter meter;
    for (const Slot& slot : old) {
      if (!slot.is_empty()) slots_[probe(slot.hash)] = slot;
      meter.add(5);
    }
  }

  std::uint64_t expected_;
  std::uint64_t room_ = 0;
  std::uint64_t size_ = 0;
  std::vector<Slot> slots_;
};

}  // namespace sternway::search
