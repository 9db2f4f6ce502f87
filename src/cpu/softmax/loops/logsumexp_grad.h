#pragma once

#include <cstdint>

namespace sternway::cpu {

/// x_grad = g * exp(x - y) on at least four contiguous lines of at least a vector each.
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
};

template <class T>
struct LogsumexpGradLoop {
  int lanes;
  void (*run)(const ExpLines<T>& job);
};

struct LogsumexpGradLoops : LogsumexpGradLoop<float>, LogsumexpGradLoop<double> {};

}  // namespace sternway::cpu
