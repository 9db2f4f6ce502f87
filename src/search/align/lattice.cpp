#include "search/align/lattice.h"

#include <algorithm>
#include <limits>

#include "cpu/simd/instruction_set.h"

namespace sternway::search::align {
namespace {

using cpu::kAlignBlankRow;
using cpu::kAlignBlockFrames;
using cpu::kAlignRowStride;
using cpu::kAlignWildcardRow;

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// Entering a wildcard costs as much as this many frames of it. Without that cost one long gap would be no
// cheaper than several short ones, and the words beside it would scatter to wherever the gap has their
// letters.
constexpr double kEntryFrames = 10;

}  // namespace

Lattice::Lattice(const Task& task, const Plan& plan, const Buffers& buffers)
    : task_(task),
      plan_(plan),
      buffers_(buffers),
      loops_(cpu::loops<cpu::AlignLoops>()),
      recursion_(plan.has_wildcards ? loops_.with_wildcards : loops_.plain) {
  read_target();
  restart();
}

void Lattice::clear(StripRange strips) { std::fill(states(strips.first), states(strips.end), kImpossible); }

void Lattice::restart() {
  clear({0, plan_.strips});
  states(0)[cpu::kBlankState * plan_.strip_positions] = 0;
}

void Lattice::read_target() {
  // Positions past the last label read the blank's row; nothing depends on their label states.
  const int64_t positions = plan_.strips * plan_.strip_positions;
  std::fill_n(buffers_.rows, positions, kAlignBlankRow);
  std::fill_n(buffers_.row_starts, positions, kAlignBlankRow * kAlignRowStride);
  std::fill_n(buffers_.skips, positions, 0);
  std::fill_n(buffers_.entries, positions, kImpossible);

  const auto add_row = [&](std::int32_t row, int64_t of_class) {
    buffers_.class_of_row[row] = static_cast<std::int32_t>(of_class);
    buffers_.gathered_rows[gathered_rows_++] = row;
    return row;
  };
  add_row(kAlignBlankRow, task_.blank);
  std::int32_t last_row = kAlignWildcardRow;
  int64_t position = 0;
  for (std::int32_t index = 0; index < std::ssize(task_.spans); ++index) {
    const int64_t token = task_.spans[index].token;
    if (task_.is_wildcard(token)) {
      buffers_.entries[index_in_target(position)] = -kEntryFrames * task_.wildcard_penalty;
      continue;
    }
    std::int32_t& row = buffers_.row_of_class[token];
    if (row == kAlignBlankRow) row = add_row(++last_row, token);
    buffers_.rows[position] = row;
    buffers_.row_starts[index_in_target(position)] = int64_t{row} * kAlignRowStride;
    buffers_.skips[index_in_target(position)] =
        position > 0 && buffers_.rows[position - 1] == row ? kImpossible : 0;
    buffers_.label_indices[position++] = index;
  }
  buffers_.label_indices[position] = static_cast<std::int32_t>(task_.spans.size());
}

void Lattice::load_scores(int64_t block, StripRange strips) {
  if (block == loaded_block_) return;
  const int64_t start = block * kAlignBlockFrames;
  const cpu::AlignFrames frames = task_.frames_from(start, kAlignBlockFrames);
  const auto gather = [&](const std::int32_t* rows, int64_t count) {
    loops_.reader(task_.dtype).gather(frames, buffers_.class_of_row, rows, count, buffers_.emissions);
  };

  // Loads every row, which later tiles of this block can reuse, unless the strips need far fewer. A path
  // crosses about two strips in a block, so one strip's worth of extra rows pays.
  const int64_t positions = (strips.end - strips.first) * plan_.strip_positions;
  if (gathered_rows_ <= positions + plan_.strip_positions) {
    gather(buffers_.gathered_rows, gathered_rows_);
    loaded_block_ = block;
  } else {
    gather(&kAlignBlankRow, 1);
    gather(buffers_.rows + strips.first * plan_.strip_positions, positions);
    loaded_block_ = -1;
  }
  if (!plan_.has_wildcards) return;
  const double* const blank = buffers_.emissions + kAlignBlankRow * kAlignRowStride;
  double* const wildcard = buffers_.emissions + kAlignWildcardRow * kAlignRowStride;
  for (int64_t t = 0; t < frames.count; ++t) {
    wildcard[t] = std::max(blank[t], buffers_.peaks[start + t] - task_.wildcard_penalty);
  }
}

cpu::AlignTile Lattice::tile(int64_t strip, int64_t frames, double* states, double* edge) const {
  const int64_t first = strip * plan_.strip_positions;
  return {.emissions = buffers_.emissions,
          .row_starts = buffers_.row_starts + first,
          .skips = buffers_.skips + first,
          .entries = buffers_.entries + first,
          .states = states,
          .edge = edge,
          .frames = frames,
          .history = buffers_.history};
}

double Lattice::value(const double* states, Node node) const {
  const int64_t strip = node.position / plan_.strip_positions;
  return states[strip * plan_.strip_states + node.kind * plan_.strip_positions +
                index_in_strip(node.position)];
}

double Lattice::best_in(int64_t strip) const {
  double best = kImpossible;
  for (const double* state = states(strip); state < states(strip + 1); ++state) best = std::max(best, *state);
  return best;
}

void Lattice::advance(int64_t block, StripRange strips, double* inputs) {
  load_scores(block, strips);
  const int64_t frames = std::min<int64_t>(plan_.frames - block * kAlignBlockFrames, kAlignBlockFrames);
  std::fill_n(buffers_.edge, kAlignBlockFrames, kImpossible);
  for (int64_t strip = strips.first; strip < strips.end; ++strip) {
    if (inputs != nullptr) {
      inputs = std::copy_n(states(strip), plan_.strip_states, inputs);
      inputs = std::copy_n(buffers_.edge, kAlignBlockFrames, inputs);
    }
    recursion_.advance(tile(strip, frames, states(strip), buffers_.edge));
  }
}

void Lattice::replay(int64_t block, int64_t strip, int64_t frames, double* input) {
  load_scores(block, {strip, strip + 1});
  replayed_edge_ = input + plan_.strip_states;
  recursion_.record(tile(strip, frames, input, input + plan_.strip_states));
}

}  // namespace sternway::search::align
