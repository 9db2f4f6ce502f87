#pragma once

// Scores of any floating dtype and strides, as contiguous rows of float or double with their peaks.
#include <array>
#include <vector>

#include "base/dispatch.h"
#include "cpu/search/loops/decode.h"
#include "rules/sequences.h"

namespace sternway::search {

/// Contiguous floats or doubles.
struct FrameScores {
  const void* data = nullptr;
  bool wide = false;

  double operator[](int64_t label) const {
    return wide ? static_cast<const double*>(data)[label] : static_cast<const float*>(data)[label];
  }
};

/// Reads a block of frames at a time, few enough to stay in the cache.
class FrameReader {
 public:
  static constexpr int64_t kMostFrames = 64;

  FrameReader(const View& scores, const FrameLayout& layout);

  /// Reads from frame `first` of a sequence on, and says how many: at least 1 and at most `count`.
  int64_t read(int64_t sequence, int64_t first, int64_t count);

  int64_t classes() const { return layout_.classes; }

  /// In these, `row` counts from the start of the block.
  const cpu::Peak& peak(int64_t row) const { return peaks_[row]; }

  FrameScores scores(int64_t row) const {
    return {static_cast<const std::byte*>(rows_) + row * stride_ * (wide() ? 8 : 4), wide()};
  }

  int64_t shortlist(int64_t row, double floor, std::int32_t* labels) const {
    return loops_.shortlist(scores(row).data, layout_.classes, floor, labels);
  }

 private:
  bool wide() const { return compute_dtype(dtype_) == DType::float64; }

  std::byte* scores_;
  DType dtype_;
  FrameLayout layout_;
  const cpu::DecodeLoops::ForDType& loops_;
  int64_t block_frames_;
  std::vector<std::byte> gathered_;
  std::vector<float> widened_;
  const void* rows_ = nullptr;
  int64_t stride_ = 0;
  std::array<cpu::Peak, kMostFrames> peaks_{};
};

}  // namespace sternway::search
