#pragma once

#include <cstdint>
#include <vector>

#include "rules/sequences.h"
#include "sternway/context.h"

namespace sternway::cuda {

/// Collects the labels, lengths and splits of a loss that are on the host, and brings them over in one
/// upload. The objects passed in are redirected to the copies by `upload`, and must stay where they are until
/// then.
class HostArguments {
 public:
  void add_splits(const int64_t*& splits, int64_t batch);
  /// Does nothing unless `view`, which `lengths` reads, is on the host.
  void add_lengths(Integers& lengths, const View& view);
  void add_labels(TargetLayout& targets, const View& view);
  void upload(const Context& context, Scratch& scratch);

 private:
  /// Room for `count` values, aligned to 8 bytes.
  template <class T>
  std::byte* append(int64_t count);

  std::vector<std::byte> bytes_;
  std::vector<std::pair<const int64_t**, std::size_t>> splits_;
  std::vector<std::pair<Integers*, std::size_t>> integers_;
};

}  // namespace sternway::cuda
