#include "search/align/plan.h"

#include <algorithm>
#include <cmath>

#include "base/check.h"
#include "cpu/simd/instruction_set.h"

namespace sternway::search::align {
namespace {

using cpu::kAlignBlockFrames;

/// Up to this, the inputs of every tile are kept, and one pass is enough.
constexpr double kOneWindowBytes = 4 << 20;

/// Shorter windows make the second pass cheaper, so they are as short as this much memory allows.
constexpr double kCheckpointBytes = 32 << 20;
constexpr double kShortestWindow = 256;

/// On a shorter target, scouting would cost much of what it could save.
constexpr int64_t kLeastLabelsToScout = 2000;

/// All frames if one window is small enough, and else the shortest window whose checkpoints are.
int64_t choose_window_frames(const Plan& plan) {
  const auto frames = static_cast<double>(plan.frames);
  const auto checkpoint_bytes = static_cast<double>(plan.strips * plan.strip_states * sizeof(double));
  const auto cell_bytes = static_cast<double>((plan.strip_states + kAlignBlockFrames) * sizeof(double)) /
                          static_cast<double>(plan.strip_positions * kAlignBlockFrames);
  double window = frames;
  if (frames * static_cast<double>(plan.strips * plan.strip_positions) * cell_bytes > kOneWindowBytes) {
    // Checkpoints take frames / window * checkpoint_bytes, and tile inputs window^2 * cell_bytes. Past the
    // length at which their sum is least, a longer window saves nothing.
    const double leanest = std::cbrt(frames * checkpoint_bytes / (2 * cell_bytes));
    window = std::max(std::min(frames * checkpoint_bytes / kCheckpointBytes, leanest), kShortestWindow);
  }
  return round_up(std::max<int64_t>(static_cast<int64_t>(window), 1), kAlignBlockFrames);
}

}  // namespace

Plan::Plan(const Task& task) : frames(task.frames.count), classes(task.frames.classes) {
  int64_t repeats = 0;
  int64_t previous = -1;
  for (const TokenSpan& span : task.spans) {
    if (task.is_wildcard(span.token)) continue;
    ++labels;
    repeats += span.token == previous ? 1 : 0;
    previous = span.token;
  }
  has_wildcards = labels < std::ssize(task.spans);
  fits = labels + repeats <= frames;
  int64_t cells_per_frame = kCellsPerFrame + ceil_div(classes, kScoresPerCell);
  if (fits) {
    strip_positions = cpu::loops<cpu::AlignLoops>().lanes * cpu::kAlignStripVectors;
    strips = labels / strip_positions + 1;
    strip_states = strip_positions * (has_wildcards ? 3 : 2);
    window_frames = choose_window_frames(*this);
    windows = std::max<int64_t>(ceil_div(frames, window_frames), 1);
    window_strips = std::min(strips, window_frames / strip_positions + 2);
    if (windows > 1) cells_per_frame += std::min(labels, window_frames / 2);
    if (windows > 1 && labels >= kLeastLabelsToScout) {
      // Enough to bridge a few missing words, and on a long target a few percent of the whole search.
      scout_strips = (64 + labels / 128) / strip_positions;
      cells_per_frame += 2 * scout_strips * strip_positions + kAlignBlockFrames;
    }
    // Two triangles of the lattice cannot be reached or cannot finish.
    work = static_cast<double>(labels + kAlignBlockFrames) * static_cast<double>(frames - labels) +
           static_cast<double>(labels * (kAlignBlockFrames + strip_positions));
  }
  work += static_cast<double>(frames) * static_cast<double>(cells_per_frame);
  Buffers unused{};
  bytes = lay_out(nullptr, unused);
}

int64_t Plan::lay_out(std::byte* memory, Buffers& buffers) const {
  int64_t used = 0;
  const auto place = [&]<class T>(T*& buffer, int64_t count, int64_t times = 1) {
    if (memory != nullptr) buffer = reinterpret_cast<T*>(memory + used);
    used = checked_size("ctc_align", checked_size("ctc_align", count, times), sizeof(T), used + 63) / 64 * 64;
  };
  place(buffers.peaks, frames);
  if (!fits) return used;

  const int64_t rows = std::min(labels, classes) + 2;
  const int64_t positions = strips * strip_positions;
  place(buffers.peak_sums, frames / kAlignBlockFrames + 2);
  place(buffers.emissions, rows, cpu::kAlignRowStride);
  place(buffers.row_of_class, classes);
  place(buffers.class_of_row, rows);
  place(buffers.gathered_rows, rows);
  place(buffers.rows, positions);
  place(buffers.label_indices, labels + 1);
  place(buffers.row_starts, positions);
  place(buffers.skips, positions);
  place(buffers.entries, positions);
  place(buffers.states, strips, strip_states);
  place(buffers.edge, kAlignBlockFrames);
  place(buffers.history, kAlignBlockFrames, strip_states);
  place(buffers.checkpoints, windows > 1 ? windows : 0, strips * strip_states);
  place(buffers.tile_inputs, window_frames / kAlignBlockFrames,
        window_strips * (strip_states + kAlignBlockFrames));
  return used;
}

}  // namespace sternway::search::align
