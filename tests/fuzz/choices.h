#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include "array.h"

namespace sternway::fuzz {

using std::int64_t;

/// The fuzzer's bytes, read as decisions. Most bytes give a valid argument, so that calls reach the kernels,
/// and past the end decisions are drawn from a hash of them, so that short inputs make varied calls too.
class Choices {
 public:
  explicit Choices(std::span<const std::uint8_t> bytes)
      : bytes_(bytes), overflow_({reinterpret_cast<const char*>(bytes.data()), bytes.size()}) {}

  /// In [0, bound), or 0 if that is empty.
  int64_t below(int64_t bound) {
    std::uint64_t value = 0;
    for (int64_t rest = bound - 1; rest > 0; rest >>= 8) {
      value = value << 8 | (read_ < bytes_.size() ? bytes_[read_++] : overflow_.below(256));
    }
    return bound > 0 ? static_cast<int64_t>(value % static_cast<std::uint64_t>(bound)) : 0;
  }

  bool one_in(int64_t count) { return below(count) == count - 1; }
  bool flag() { return one_in(2); }
  /// Whether to break a rule here.
  bool stray() { return one_in(64); }

  template <class List>
  auto among(const List& list) {
    return list[below(std::ssize(list))];
  }

  /// A number at which sizes and indices go wrong.
  int64_t extreme() {
    constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
    const int64_t offset = below(4);
    const int64_t size = one_in(4) ? kMost - offset : (int64_t{1} << below(63)) + 1 - offset;
    return one_in(4) ? ~size : size;
  }

  /// `valid`, but now and then its neighbour or an extreme.
  int64_t mostly(int64_t valid) {
    if (!stray()) return valid;
    return flag() ? extreme() : static_cast<int64_t>(static_cast<std::uint64_t>(valid) + (flag() ? 1 : -1));
  }

  /// Usually tiny, often a few vectors, and seldom enough for tiles and threads.
  int64_t extent() {
    if (one_in(16)) return 0;
    return 1 + below(among(std::array{3, 5, 5, 9, 20, 70, 70, 1500}));
  }

  /// Of a tensor of this rank, counted from either end.
  int axis(int rank) { return static_cast<int>(mostly(below(rank) - (flag() ? rank : 0))); }

 private:
  std::span<const std::uint8_t> bytes_;
  std::size_t read_ = 0;
  table::Random overflow_;
};

}  // namespace sternway::fuzz
