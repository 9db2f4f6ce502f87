#include "cuda/device/host_arguments.h"

#include <cstring>

#include "cuda/device/upload.h"

namespace sternway::cuda {

template <class T>
std::byte* HostArguments::append(int64_t count) {
  const std::size_t start = bytes_.size();
  bytes_.resize(start + static_cast<std::size_t>(round_up(count * int64_t{sizeof(T)}, 8)));
  return bytes_.data() + start;
}

void HostArguments::add_splits(const int64_t*& splits, int64_t batch) {
  if (splits == nullptr) return;
  splits_.emplace_back(&splits, bytes_.size());
  std::memcpy(append<int64_t>(batch + 1), splits, static_cast<std::size_t>(batch + 1) * sizeof *splits);
}

void HostArguments::add_lengths(Integers& lengths, const View& view) {
  if (!view.defined || view.device != kCpu) return;
  integers_.emplace_back(&lengths, bytes_.size());
  auto* const copy = reinterpret_cast<int64_t*>(append<int64_t>(view.shape[0]));
  for (int64_t i = 0; i < view.shape[0]; ++i) copy[i] = lengths[i];
  lengths = {};
}

void HostArguments::add_labels(TargetLayout& targets, const View& view) {
  if (view.device != kCpu) return;
  integers_.emplace_back(&targets.labels, bytes_.size());
  const int64_t rows = targets.padded ? view.shape[0] : 1;
  auto* copy = reinterpret_cast<std::int32_t*>(append<std::int32_t>(rows * targets.capacity));
  for (int64_t row = 0; row < rows; ++row) {
    // With the lengths on the device these are unchecked; clamping keeps a bad label bad.
    const Integers labels = targets.labels_of(row, 0);
    for (int64_t i = 0; i < targets.capacity; ++i)
      *copy++ = static_cast<std::int32_t>(std::clamp<int64_t>(labels[i], -1, INT32_MAX));
  }
  targets.labels = {.wide = false};
  targets.row_stride = targets.capacity;
}

void HostArguments::upload(const Context& context, Scratch& scratch) {
  const std::byte* const copy = uploaded<std::byte>(context, scratch, bytes_);
  for (const auto& [splits, offset] : splits_) *splits = reinterpret_cast<const int64_t*>(copy + offset);
  for (const auto& [integers, offset] : integers_) integers->data = copy + offset;
}

}  // namespace sternway::cuda
