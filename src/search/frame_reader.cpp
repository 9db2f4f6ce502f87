#include "search/frame_reader.h"

#include "cpu/copy/copy.h"
#include "cpu/copy/loops/cast.h"
#include "cpu/simd/instruction_set.h"

namespace sternway::search {
namespace {

constexpr int64_t kBlockScores = 4096;

/// Where classes are strided, frames are often contiguous, and this many of them fill a cache line.
constexpr int64_t kLeastGatheredFrames = 16;

}  // namespace

FrameReader::FrameReader(const View& scores, const FrameLayout& layout)
    : scores_(scores.data()),
      dtype_(scores.dtype),
      layout_(layout),
      loops_(wide() ? cpu::loops<cpu::DecodeLoops>().float64 : cpu::loops<cpu::DecodeLoops>().float32),
      block_frames_(std::clamp(kBlockScores / layout.classes,
                               layout.class_stride == 1 ? 1 : kLeastGatheredFrames, kMostFrames)) {}

int64_t FrameReader::read(int64_t sequence, int64_t first, int64_t count) {
  count = std::min(count, block_frames_);
  const int64_t classes = layout_.classes;
  const int64_t size = size_of(dtype_);
  std::byte* source = scores_ + (layout_.start(sequence) + first * layout_.frame_stride) * size;
  stride_ = layout_.frame_stride;
  if (layout_.class_stride != 1) {
    gathered_.resize(count * classes * size);
    cpu::copy_box({count, classes}, size, {source, {stride_, layout_.class_stride}},
                  {gathered_.data(), {classes, 1}});
    source = gathered_.data();
    stride_ = classes;
  }
  rows_ = source;
  if (dtype_ != compute_dtype(dtype_)) {
    widened_.resize(count * classes);
    const cpu::CastLoop widen = cpu::loops<cpu::CastLoops>().between(dtype_, DType::float32);
    const int64_t run = stride_ == classes ? count : 1;
    for (int64_t row = 0; row < count; row += run) {
      widen(source + row * stride_ * size, &widened_[row * classes], run * classes);
    }
    rows_ = widened_.data();
    stride_ = classes;
  }
  loops_.find_peaks(rows_, count, stride_, classes, peaks_.data());
  return count;
}

}  // namespace sternway::search
