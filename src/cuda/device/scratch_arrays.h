#pragma once

#include "base/check.h"
#include "base/portable.h"
#include "sternway/context.h"

namespace sternway::cuda {

/// An array of rows * columns elements that is still to be placed.
template <class T>
struct Request {
  T*& pointer;
  int64_t rows;
  int64_t columns;

  int64_t bytes() const {
    return round_up(checked_size("scratch", checked_size("scratch", rows, columns), sizeof(T)), 256);
  }
};

/// Places all the arrays in one allocation, since a host's allocator may cost microseconds a call. Empty ones
/// are null.
template <class... T>
void take_together(Scratch& scratch, const Request<T>&... requests) {
  int64_t total = 0;
  ((total = checked_size("scratch", 1, total, requests.bytes())), ...);
  std::byte* next = scratch.take<std::byte>(total);
  ((requests.pointer = requests.bytes() > 0 ? reinterpret_cast<T*>(next) : nullptr, next += requests.bytes()),
   ...);
}

template <class T>
Request<T> array(T*& pointer, int64_t rows, int64_t columns = 1) {
  return {pointer, rows, columns};
}

}  // namespace sternway::cuda
