#pragma once

#include <cstdint>

namespace sternway::cpu {

/// Below this, rounding y moves exp(x - y) by at most 8 units in the last place.
inline constexpr int kLargestLogsumexp = 16;

/// x_grad = g * exp(x - y) on contiguous lines of at least a vector each. |y| is below `kLargestLogsumexp`,
/// and a g that is not 0 is at least 2^56 times the smallest normal number.
template <class T>
struct ExpLines {
  const T* x;
  T* x_grad;
  std::int64_t lines;
  std::int64_t width;
  /// One of each per line, or else per column.
  const T* y;
  const T* g;
  bool per_line;
  /// Write x_grad past the cache.
  bool streams;
  /// Scratch for as many elements as `y` has, and two vectors more.
  T* factors;
};

template <class T>
struct LogsumexpGradLoop {
  int lanes;
  void (*run)(const ExpLines<T>& job);
};

struct LogsumexpGradLoops : LogsumexpGradLoop<float>, LogsumexpGradLoop<double> {};

}  // namespace sternway::cpu
