#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>

namespace sternway {

/// A fixed number of elements that stay off the heap when there are at most `N`.
template <class T, std::size_t N>
class SmallVector {
 public:
  /// Element i is `make(i)`.
  template <class Make>
  SmallVector(std::size_t size, const Make& make) : SmallVector(size) {
    for (; size_ < size; ++size_) new (data_ + size_) T(make(size_));
  }
  ~SmallVector() {
    std::destroy_n(data_, size_);
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
  }
  SmallVector(const SmallVector&) = delete;
  SmallVector& operator=(const SmallVector&) = delete;

  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }

 private:
  // Once this has run, the destructor cleans up if making an element throws.
  explicit SmallVector(std::size_t capacity)
      : data_(capacity > N ? std::allocator<T>().allocate(capacity) : reinterpret_cast<T*>(local_)),
        capacity_(capacity) {}

  alignas(T) std::byte local_[sizeof(std::array<T, N>)];
  T* data_;
  std::size_t capacity_;
  std::size_t size_ = 0;
};

}  // namespace sternway
