#pragma once

#include <array>
#include <cmath>
#include <memory>

#include "base/dispatch.h"
#include "cpu/search/loops/decode.h"
#include "rules/sequences.h"
#include "search/steps.h"

namespace sternway::search {

/// The scores of one frame, by class: contiguous floats or doubles.
struct FrameScores {
  const void* data = nullptr;
  bool is_double = false;

  double operator[](int64_t label) const {
    return is_double ? static_cast<const double*>(data)[label] : static_cast<const float*>(data)[label];
  }
};

/// Presents scores of any floating dtype and strides as `FrameScores`, and finds each frame's peak, its
/// largest score. It holds a block of frames at a time, few enough to stay in the cache; a row is a frame's
/// index in the block. Scores are copied only if their classes are strided or they have 16 bits.
class alignas(64) FrameReader {
 public:
  static constexpr int64_t kMostFrames = 64;

  /// `nanoseconds_per_frame` estimates the decoder's work, so that a block can be one short step.
  FrameReader(const View& scores, const FrameLayout& layout, double nanoseconds_per_frame);

  /// Makes a block of frames of a sequence, from `first` on, and returns how many: from 1 to `most`.
  int64_t start_block(int64_t sequence, int64_t first, int64_t most);
  /// Reads the block's next kItemsPerStep classes, and returns whether more are left. If not, it is ready.
  bool read_more();
  /// The estimated work of decoding the block.
  Step block_step() const {
    const double nanoseconds = static_cast<double>(rows_) * nanoseconds_per_frame_;
    // A wide beam may be far from full, so the clock decides whether a long estimate ends the round.
    return {.spent = std::min(nanoseconds, kNanosecondsPerClockRead), .progress = nanoseconds};
  }

  int64_t classes() const { return layout_.classes; }
  const cpu::Peak& peak(int64_t row) const { return peaks_[row]; }
  FrameScores scores(int64_t row) const { return {address(row, 0), is_double()}; }

  /// The logarithm of the sum of exp(score - peak), for a frame whose peak is finite.
  double log_sum_below_peak(int64_t row) const {
    return std::log(loops_.sum_below_peak(address(row, 0), classes(), peaks_[row].score));
  }

  /// Lists which of the kItemsPerStep classes from `first` on score at least `floor`, counted from `first`.
  /// Returns how many do.
  int64_t list_at_least(int64_t row, int64_t first, double floor, int32_t* labels) const {
    return loops_.list_at_least(address(row, first), std::min(classes() - first, kItemsPerStep), floor,
                                labels);
  }

 private:
  bool is_double() const { return compute_dtype(dtype_) == DType::float64; }
  const void* address(int64_t row, int64_t label) const {
    return block_ + (row * row_stride_ + label) * (is_double() ? 8 : 4);
  }

  std::byte* scores_;
  DType dtype_;
  FrameLayout layout_;
  const cpu::DecodeLoops::ForDType& loops_;
  double nanoseconds_per_frame_;
  int64_t most_rows_;
  /// [most_rows_, classes], made at the first need: the scores with contiguous classes, and then as floats.
  std::unique_ptr<std::byte[]> gathered_;
  std::unique_ptr<float[]> widened_;

  /// The block's first score in the input, and as it is presented.
  std::byte* source_ = nullptr;
  std::byte* block_ = nullptr;
  int64_t row_stride_ = 0;
  int64_t rows_ = 0;
  int64_t classes_read_ = 0;
  std::array<cpu::Peak, kMostFrames> peaks_{};
};

}  // namespace sternway::search
