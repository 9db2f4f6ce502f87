// Away from the padding, the frames are a strided view of the signal, so framing is a copy of that view.
#include "cpu/copy/copy.h"
#include "cpu/copy/loops/copy.h"
#include "cpu/parallel.h"
#include "cpu/simd/instruction_set.h"
#include "rules/framing.h"
#include "runtime/registry.h"

namespace sternway::cpu {
namespace {

/// The copies between a signal and its frames, by ranges of frames and of places within a frame.
class FrameCopier {
 public:
  FrameCopier(const KernelCall& call, const Framing& framing)
      : context_(call.context), signal_(call.inputs[0]), frames_(call.outputs[0]), framing_(framing) {
    const int axis = signal_axis(call.attributes.as<FrameAttributes>().options, signal_.rank());
    frame_axis_ = framing.frames_last ? axis + 1 : axis;
    place_axis_ = framing.frames_last ? axis : axis + 1;
    for (int i = 0; i < frames_.rank(); ++i) strides_.push_back(signal_.strides[i > axis ? i - 1 : i]);
    // No copy spans two frames unless the hop is shorter than the signal, and a longer one could overflow.
    strides_[frame_axis_] *= std::min(framing.hop, framing.samples);
  }

  /// Frames [first, end) hold no padding.
  void copy_whole(int64_t first, int64_t end) const {
    const bool streams = is_streamed(frames_.numel() * size());
    const bool long_rows = (end - first) * size() >= kShortestStreamedRow && framing_.hop >= kLeastPhases;
    if (framing_.frames_last && streams && long_rows && framing_.length / framing_.hop < end - first &&
        signal_.is_contiguous() && frames_.is_contiguous()) {
      return copy_by_phases(first, end);
    }
    copy(first, end, 0, framing_.length);
  }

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
  static constexpr int64_t kShortestStreamedRow = 1024;
  static constexpr int64_t kLeastPhases = 16;

  int64_t size() const { return size_of(signal_.dtype); }

  /// With frames last, the row of a place is that of the place one hop earlier, moved along by a frame. So a
  /// tile of the signal is transposed once, in the cache, and each of its rows is streamed to several places.
  void copy_by_phases(int64_t first, int64_t end) const {
    constexpr int64_t kTileFrames = 1024;
    constexpr int64_t kTileBytes = 64 << 10;
    const int64_t hop = framing_.hop;
    const int64_t length = framing_.length;
    const int64_t phases = std::min(hop, length);
    const int64_t frame_tiles = ceil_div(end - first, kTileFrames);
    const int64_t tile_frames = ceil_div(end - first, frame_tiles);
    // An odd number of cache lines, so that the rows fall into different sets.
    const int64_t row = (ceil_div((tile_frames + length / hop) * size(), 64) | 1) * 64 / size();
    const int64_t tile_phases =
        round_up(ceil_div(phases, ceil_div(phases * row * size(), kTileBytes)), kLeastPhases);
    const int64_t phase_tiles = ceil_div(phases, tile_phases);
    const int64_t tile_bytes = tile_phases * row * size();
    const Work work{framing_.outer * frame_tiles * phase_tiles,
                    nanoseconds_to_copy(tile_bytes * (length / hop + 1)), tile_bytes};
    parallel_for(context_, work, [&](int64_t item, std::byte* tile) {
      const int64_t phase = item % phase_tiles * tile_phases;
      const int64_t frame = first + item / phase_tiles % frame_tiles * tile_frames;
      const int64_t signal = item / phase_tiles / frame_tiles;
      const int64_t frames = std::min(tile_frames, end - frame);
      const auto rows_after = [&](int64_t hops) {
        return std::min({tile_phases, phases - phase, length - hops * hop - phase});
      };
      const auto transpose = [&](int64_t step, int64_t steps, int64_t rows) {
        const int64_t sample = signal * framing_.samples + (frame + step) * hop - framing_.pad + phase;
        copy_box({rows, steps}, size(), {signal_.data() + sample * size(), {1, hop}},
                 {tile + step * size(), {row, 1}});
      };
      // The last frame may end within the last step.
      const int64_t most_hops = (length - 1 - phase) / hop;
      const int64_t steps = frames + most_hops;
      transpose(0, steps - 1, rows_after(0));
      transpose(steps - 1, 1, rows_after(most_hops));
      for (int64_t hops = 0; hops <= most_hops; ++hops) {
        const int64_t element = (signal * length + hops * hop + phase) * framing_.frames + frame;
        loops<CopyLoops>().copy_runs({tile + hops * size(), frames_.data() + element * size(),
                                      rows_after(hops), frames * size(), row * size(),
                                      framing_.frames * size(), true});
      }
      loops<CopyLoops>().finish_streaming();
    });
  }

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

void register_overlap_add(Registry& registry);

void register_framing(Registry& registry) {
  registry.add_kernel("frame", Backend::cpu, Layout::dense, kAllDTypes, frame);
  register_overlap_add(registry);
}

}  // namespace sternway::cpu
