#include "search/decode/frame_reader.h"

#include <cmath>

#include "cpu/copy/copy.h"
#include "cpu/copy/loops/cast.h"
#include "cpu/simd/instruction_set.h"

namespace sternway::search {
namespace {

constexpr int64_t kBlockScores = 4096;

/// Where classes are strided, frames are often contiguous, and this many of them fill a cache line.
constexpr int64_t kLeastGatheredFrames = 16;

int64_t rows_per_block(const FrameLayout& layout, double nanoseconds_per_frame) {
  if (layout.classes > kItemsPerStep) return 1;
  const int64_t cached =
      std::clamp(kBlockScores / layout.classes, layout.class_stride == 1 ? 1 : kLeastGatheredFrames,
                 FrameReader::kMostFrames);
  return std::min(cached, static_cast<int64_t>(kNanosecondsPerClockRead / nanoseconds_per_frame) + 1);
}

}  // namespace

FrameReader::FrameReader(const View& scores, const FrameLayout& layout, double nanoseconds_per_frame)
    : scores_(scores.data()),
      dtype_(scores.dtype),
      layout_(layout),
      loops_(is_double() ? cpu::loops<cpu::DecodeLoops>().float64 : cpu::loops<cpu::DecodeLoops>().float32),
      nanoseconds_per_frame_(nanoseconds_per_frame),
      most_rows_(rows_per_block(layout, nanoseconds_per_frame)) {}

int64_t FrameReader::start_block(int64_t sequence, int64_t first, int64_t most) {
  source_ = scores_ + (layout_.start(sequence) + first * layout_.frame_stride) * size_of(dtype_);
  classes_read_ = 0;
  return rows_ = std::min(most, most_rows_);
}

// A block that takes several calls has only one row.
bool FrameReader::read_more() {
  const int64_t classes = layout_.classes;
  const int64_t size = size_of(dtype_);
  const int64_t first = classes_read_;
  const int64_t count = std::min(classes - first, kItemsPerStep);
  block_ = source_;
  row_stride_ = layout_.frame_stride;
  if (layout_.class_stride != 1) {
    if (!gathered_) gathered_.reset(new std::byte[most_rows_ * classes * size]);
    cpu::copy_box({rows_, count}, size,
                  {source_ + first * layout_.class_stride * size, {row_stride_, layout_.class_stride}},
                  {&gathered_[first * size], {classes, 1}});
    block_ = gathered_.get();
    row_stride_ = classes;
  }
  if (dtype_ != compute_dtype(dtype_)) {
    if (!widened_) widened_.reset(new float[most_rows_ * classes]);
    const cpu::CastLoop widen = cpu::loops<cpu::CastLoops>().between(dtype_, DType::float32);
    const int64_t rows_at_once = row_stride_ == classes ? rows_ : 1;
    for (int64_t row = 0; row < rows_; row += rows_at_once) {
      widen(block_ + (row * row_stride_ + first) * size, &widened_[row * classes + first],
            rows_at_once * count);
    }
    block_ = reinterpret_cast<std::byte*>(widened_.get());
    row_stride_ = classes;
  }
  const cpu::Peak earlier = peaks_[0];
  loops_.find_peaks(address(0, first), rows_, row_stride_, count, peaks_.data());
  if (first > 0) {
    peaks_[0].label += static_cast<int32_t>(first);
    if (std::isnan(earlier.score) || earlier.score >= peaks_[0].score) peaks_[0] = earlier;
  }
  classes_read_ += count;
  return classes_read_ < classes;
}

}  // namespace sternway::search
