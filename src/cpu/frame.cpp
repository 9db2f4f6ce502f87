// Away from the padding, the frames are a strided view of the signal, so framing is a copy of that view.
#include "cpu/backend.h"
#include "cpu/copy.h"
#include "kernels/framing.h"

namespace sternway::cpu {
namespace {

/// The copies between a signal and its frames, by ranges of frames and of places within a frame.
class FrameCopier {
 public:
  FrameCopier(const KernelCall& call, const Framing& framing)
      : context_(call.context), signal_(call.inputs[0]), frames_(call.outputs[0]), framing_(framing) {
    const int axis = call.attributes.as<FrameAttributes>().options.axis == 0 ? 0 : signal_.rank() - 1;
    frame_axis_ = framing.frames_last ? axis + 1 : axis;
    place_axis_ = framing.frames_last ? axis : axis + 1;
    for (int i = 0; i < frames_.rank(); ++i) strides_.push_back(signal_.strides[i > axis ? i - 1 : i]);
    // No copy spans two frames unless the hop is shorter than the signal, and a longer one could overflow.
    strides_[frame_axis_] *= std::min(framing.hop, framing.samples);
  }

  /// Frames [first, end) hold no padding.
  void copy_whole(int64_t first, int64_t end) const { copy(first, end, 0, framing_.length); }

  /// Frames [first, end) hold some.
  void copy_padded(int64_t first, int64_t end) const {
    if (first >= end) return;
    const auto [outer, samples, inner, frames, length, hop, pad, frames_last] = framing_;
    fill_box(context_, shape(end - first, length), size(), 0, target(first, 0));
    // Frames of nothing but padding are done.
    if (pad >= length) first = std::max(first, (pad - length) / hop + 1);
    end = std::min(end, ceil_div(pad + samples, hop));
    constexpr int64_t kFramesWorthARun = 16;
    if (frames_last && end - first >= kFramesWorthARun) {
      for (int64_t place = 0; place < length; ++place) {
        copy(std::max(first, ceil_div(std::max<int64_t>(pad - place, 0), hop)),
             std::min(end, ceil_div(std::max<int64_t>(pad + samples - place, 0), hop)), place, place + 1);
      }
    } else {
      for (int64_t frame = first; frame < end; ++frame) {
        const int64_t start = frame * hop - pad;
        copy(frame, frame + 1, std::max<int64_t>(-start, 0), std::min(length, samples - start));
      }
    }
  }

 private:
  int64_t size() const { return size_of(signal_.dtype); }

  Dims shape(int64_t frames, int64_t places) const {
    Dims result = frames_.shape;
    result[frame_axis_] = frames;
    result[place_axis_] = places;
    return result;
  }

  Strided target(int64_t frame, int64_t place) const {
    const int64_t offset = frame * frames_.strides[frame_axis_] + place * frames_.strides[place_axis_];
    return {frames_.data() + offset * size(), frames_.strides};
  }

  void copy(int64_t first, int64_t end, int64_t first_place, int64_t end_place) const {
    if (first >= end || first_place >= end_place) return;
    const int64_t sample = first * framing_.hop - framing_.pad + first_place;
    copy_box(context_, shape(end - first, end_place - first_place), size(),
             {signal_.data() + sample * strides_[place_axis_] * size(), strides_},
             target(first, first_place));
  }

  const Context& context_;
  const View& signal_;
  const View& frames_;
  const Framing& framing_;
  int frame_axis_;
  int place_axis_;
  /// Of the signal, seen with the shape of the frames.
  Dims strides_;
};

void frame(const KernelCall& call) {
  const Framing framing = framing_of(call.inputs[0], call.outputs[0], call.attributes.as<FrameAttributes>());
  const int64_t last_start = framing.pad + framing.samples - framing.length;
  const int64_t first = std::min(ceil_div(framing.pad, framing.hop), framing.frames);
  const int64_t end =
      last_start < 0 ? first : std::clamp(last_start / framing.hop + 1, first, framing.frames);
  const FrameCopier copier(call, framing);
  copier.copy_padded(0, first);
  copier.copy_whole(first, end);
  copier.copy_padded(end, framing.frames);
}

}  // namespace

void register_frame(Registry& registry) {
  registry.add_kernel("frame", Backend::cpu, Layout::dense, kAllDTypes, frame);
}

}  // namespace sternway::cpu
