// overlap_add and frame_grad: each sample is the sum of its copies, in rising frame order.
#include "cpu/copy/copy.h"
#include "cpu/parallel.h"
#include "cpu/sums/summation.h"
#include "rules/framing.h"
#include "runtime/registry.h"
#include "runtime/staging.h"

namespace sternway::cpu {
namespace {

/// Sums that are open at once, which should stay in L1.
constexpr int64_t kOpenSums = 4096;
/// Frames shorter than this fill no vector, so they are summed as if they came last.
constexpr int64_t kShortestRun = 16;

/// For frames that are contiguous runs: adds each to a stretch of the signal. `framing` is folded.
void add_runs(const Context& context, const Framing& framing, const View& frames, const View& signal) {
  const Summation summation(signal.dtype);
  const int64_t size = summation.size;
  const int64_t samples = framing.samples;
  const int64_t length = framing.length;
  const int64_t stretches = ceil_div(samples, kOpenSums);
  const int64_t batch = std::max<int64_t>(kOpenSums / samples, 1);
  const int64_t overlap = framing.length / framing.hop + 2;
  const Work work{ceil_div(framing.outer, batch) * stretches, nanoseconds_to_copy(kOpenSums * size * overlap),
                  kOpenSums * summation.sum_size};

  parallel_for(context, work, [&](int64_t item, std::byte* scratch) {
    const int64_t first_signal = item / stretches * batch;
    const int64_t signals = std::min(batch, framing.outer - first_signal);
    const int64_t begin = item % stretches * kOpenSums;
    const int64_t count = std::min(kOpenSums, samples - begin);
    std::byte* const target = signal.data() + (first_signal * samples + begin) * size;
    std::byte* const sums = summation.place(target, scratch);
    summation.clear(sums, signals * count);

    const int64_t first_sample = framing.pad + begin;
    const int64_t end = std::min(framing.frames, ceil_div(first_sample + count, framing.hop));
    int64_t frame = first_sample < length ? 0 : (first_sample - length) / framing.hop + 1;
    while (frame < end) {
      const int64_t start = frame * framing.hop - first_sample;
      const int64_t from = std::max<int64_t>(start, 0);
      const int64_t to = std::min(start + length, count);
      const int64_t first_element = (first_signal * framing.frames + frame) * length + from - start;
      Accumulation job{frames.data() + first_element * size,
                       sums + from * summation.sum_size,
                       signals,
                       to - from,
                       framing.frames * length,
                       samples};
      int64_t taken = 1;
      if (signals == 1 && to - from == length) {
        taken = std::min(end - frame, (count - to) / framing.hop + 1);
        job.rows = taken;
        job.source_stride = length;
        job.sums_stride = framing.hop;
      }
      summation.accumulate(job);
      frame += taken;
    }
    summation.finish(sums, target, signals * count);
  });
}

/// For frames that come last. Sample step * hop + phase is a sum of frames[place][step - shift] over the
/// places that have its phase, so the sums run along contiguous frames and only they are transposed, a tile
/// at a time.
class PhaseAdder {
 public:
  PhaseAdder(const Framing& framing, const View& frames, const View& signal)
      : framing_(framing),
        frames_(frames),
        signal_(signal),
        summation_(signal.dtype),
        phases_(std::min(framing.hop, framing.samples)),
        steps_(ceil_div(framing.samples, framing.hop)),
        tile_steps_(ceil_div(steps_, ceil_div(steps_, kTileSteps))),
        tile_phases_(
            std::min(phases_, std::max(kTileBytes / summation_.size / tile_steps_ / 16 * 16, kLeastPhases))),
        tile_signals_(std::clamp<int64_t>(kOpenSums / (tile_steps_ * tile_phases_), 1, framing.outer)),
        gathered_frames_(framing.frames_last
                             ? 0
                             : std::min(framing.frames, tile_steps_ + framing.length / framing.hop + 1)) {}

  void run(const Context& context) const {
    const int64_t phase_tiles = ceil_div(phases_, tile_phases_);
    const int64_t step_tiles = ceil_div(steps_, tile_steps_);
    const int64_t line = tile_signals_ * tile_steps_;
    const int64_t tile_bytes = round_up(tile_phases_ * round_up(line, 16) * summation_.size, 64);
    const int64_t gathered_bytes =
        round_up(tile_signals_ * framing_.length * gathered_frames_ * summation_.size, 64);
    const Work work{ceil_div(framing_.outer, tile_signals_) * step_tiles * phase_tiles,
                    nanoseconds_to_copy(tile_bytes * (framing_.length / framing_.hop + 2)),
                    tile_bytes + gathered_bytes + line * summation_.sum_size};
    parallel_for(context, work, [&](int64_t item, std::byte* scratch) {
      Tile tile{};
      tile.first_phase = item % phase_tiles * tile_phases_;
      tile.first_step = item / phase_tiles % step_tiles * tile_steps_;
      tile.first_signal = item / phase_tiles / step_tiles * tile_signals_;
      tile.phases = std::min(tile_phases_, phases_ - tile.first_phase);
      tile.steps = std::min(tile_steps_, steps_ - tile.first_step);
      tile.signals = std::min(tile_signals_, framing_.outer - tile.first_signal);
      tile.phase_stride = round_up(tile.signals * tile.steps, 16);
      tile.data = scratch;
      const Source source = source_for(tile, scratch + tile_bytes);
      for (int64_t phase = 0; phase < tile.phases; ++phase)
        sum_phase(tile, source, phase, scratch + tile_bytes + gathered_bytes);
      write(tile);
    });
  }

 private:
  static constexpr int64_t kTileSteps = 1024;
  static constexpr int64_t kTileBytes = 128 << 10;
  static constexpr int64_t kLeastPhases = 16;

  /// Finished samples as [phases, signals, steps].
  struct Tile {
    int64_t first_phase, phases;
    int64_t first_signal, signals;
    int64_t first_step, steps;
    int64_t phase_stride;
    std::byte* data;
  };

  /// The frames that a tile needs, as [signals, places, frames].
  struct Source {
    const std::byte* data;
    int64_t first_frame;
    int64_t frames;
  };

  Source source_for(const Tile& tile, std::byte* buffer) const {
    const auto [outer, samples, inner, frames, length, hop, pad, frames_last] = framing_;
    std::byte* const own = frames_.data() + tile.first_signal * length * frames * summation_.size;
    if (frames_last) return {own, 0, frames};
    const int64_t earliest = pad / hop + tile.first_step - (length - 1) / hop;
    const int64_t first = std::clamp<int64_t>(earliest, 0, frames - gathered_frames_);
    copy_box({tile.signals, length, gathered_frames_}, summation_.size,
             {own + first * length * summation_.size, {frames * length, 1, length}},
             {buffer, {length * gathered_frames_, gathered_frames_, 1}});
    return {buffer, first, gathered_frames_};
  }

  void sum_phase(const Tile& tile, const Source& source, int64_t phase, std::byte* scratch) const {
    const auto [outer, samples, inner, frames, length, hop, pad, frames_last] = framing_;
    std::byte* const target = tile.data + phase * tile.phase_stride * summation_.size;
    std::byte* const sums = summation_.place(target, scratch);
    summation_.clear(sums, tile.signals * tile.steps);

    // The tile's first step lies at `place` in frame `latest`, and one hop further in each frame before that.
    const int64_t position = pad + tile.first_phase + phase;
    const int64_t place = position % hop;
    const int64_t latest = position / hop + tile.first_step;
    const int64_t most_back = place < length ? (length - 1 - place) / hop : -1;
    for (int64_t back = std::min(most_back, latest + tile.steps - 1); back >= 0; --back) {
      const int64_t frame = latest - back;
      if (frame >= frames) break;
      const int64_t from = std::max<int64_t>(-frame, 0);
      const int64_t to = std::min(tile.steps, frames - frame);
      const int64_t first = (place + back * hop) * source.frames + frame + from - source.first_frame;
      summation_.accumulate({source.data + first * summation_.size, sums + from * summation_.sum_size,
                             tile.signals, to - from, length * source.frames, tile.steps, source.frames});
    }
    summation_.finish(sums, target, tile.signals * tile.steps);
  }

  void write(const Tile& tile) const {
    const int64_t size = summation_.size;
    const auto copy = [&](int64_t first, int64_t steps, int64_t phases) {
      if (steps <= 0 || phases <= 0) return;
      const int64_t sample = (tile.first_step + first) * framing_.hop + tile.first_phase;
      copy_box({tile.signals, steps, phases}, size,
               {tile.data + first * size, {tile.steps, 1, tile.phase_stride}},
               {signal_.data() + (tile.first_signal * framing_.samples + sample) * size,
                {framing_.samples, phases_, 1}});
    };
    // The signal may end within the last step.
    const int64_t whole = std::min(tile.steps, framing_.samples / framing_.hop - tile.first_step);
    copy(0, whole, tile.phases);
    copy(whole, tile.steps - whole,
         std::min(tile.phases, framing_.samples % framing_.hop - tile.first_phase));
  }

  const Framing& framing_;
  const View& frames_;
  const View& signal_;
  Summation summation_;
  int64_t phases_;
  int64_t steps_;
  int64_t tile_steps_;
  int64_t tile_phases_;
  int64_t tile_signals_;
  int64_t gathered_frames_;
};

void overlap_add(const KernelCall& call) {
  const Context& context = call.context;
  const View& out = call.outputs[0];
  View source = call.inputs[0];
  Framing framing = framing_of(out, source, call.attributes.as<FrameAttributes>());
  if (source.numel() == 0)
    return fill_box(context, out.shape, size_of(out.dtype), 0, {out.data(), out.strides});

  // Frames that are a transposed view of the other layout are read as that layout.
  if (call.attributes.as<FrameAttributes>().options.axis == -1 && !source.is_contiguous()) {
    View swapped = source;
    const int last = source.rank() - 1;
    std::swap(swapped.shape[last - 1], swapped.shape[last]);
    std::swap(swapped.strides[last - 1], swapped.strides[last]);
    if (swapped.is_contiguous()) {
      source = swapped;
      framing.frames_last = !framing.frames_last;
    }
  }

  Scratch scratch(context);
  const View frames = packed(context, scratch, source);
  write_packed(context, out, [&](const View& signal) {
    const bool short_runs = framing.inner == 1 && std::max(framing.length, framing.hop) < kShortestRun &&
                            framing.frames >= kShortestRun;
    if (short_runs || (framing.frames_last && framing.frames > 1)) {
      PhaseAdder(framing, frames, signal).run(context);
    } else {
      add_runs(context, folded(framing), frames, signal);
    }
  });
}

}  // namespace

void register_overlap_add(Registry& registry) {
  static_assert(kAllDTypes.front() == DType::boolean);
  for (const char* op : {"overlap_add", "frame_grad"}) {
    registry.add_kernel(op, Backend::cpu, Layout::dense, std::span(kAllDTypes).subspan(1), overlap_add);
  }
}

}  // namespace sternway::cpu
