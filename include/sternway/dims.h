#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace sternway {

inline constexpr int kMaxRank = 8;

/// A shape, or strides, or a list of axes: up to `kMaxRank` integers, stored in place.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  /// Throws ValueError for more than `kMaxRank` values.
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](int index) const { return values_[static_cast<std::size_t>(index)]; }
  std::int64_t& operator[](int index) { return values_[static_cast<std::size_t>(index)]; }
  const std::int64_t* data() const { return values_.data(); }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) throw_too_long();
    (*this)[size_++] = value;
  }

  /// The product of the values in [first, last). A tensor's shape is checked, so this cannot overflow for it.
  std::int64_t product(int first, int last) const {
    std::int64_t result = 1;
    for (int i = first; i < last; ++i) result *= (*this)[i];
    return result;
  }
  std::int64_t product() const { return product(0, size_); }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](auto x, auto y) { return x == y; });
  }

 private:
  [[noreturn]] static void throw_too_long();

  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// Row-major strides for `shape`, in elements.
Dims contiguous_strides(const Dims& shape);

/// "[2, 3]"
std::string to_string(const Dims& dims);

}  // namespace sternway
