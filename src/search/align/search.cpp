// Viterbi search without back pointers. plan.h defines strips, blocks, tiles and windows.
//
// 1. On a long target, a narrow scouting pass finds some path. Its score is a floor for the best one, which
//    lets the next pass drop states that provably fall short.
// 2. The forward pass keeps a checkpoint of all states at the start of each window.
// 3. The windows are then redone from the last to the first, keeping each tile's input. The path's state at
//    a window's end is known, and k frames earlier it was at most k positions lower, so only that triangle is
//    needed. The tiles that the path crosses are replayed with all their states, to trace it back.
#include "search/align/search.h"

#include <cmath>
#include <limits>

#include "cpu/simd/instruction_set.h"
#include "search/align/band.h"

namespace sternway::search::align {
namespace {

using cpu::kAlignBlockFrames;
using cpu::kBlankState;
using cpu::kLabelState;
using cpu::kWildcardState;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `planned` is the share of the plan's cells that these did or saved.
Step step_for(int64_t cells, int64_t planned) {
  return {.spent = static_cast<double>(cells) / kCellsPerNanosecond,
          .progress = static_cast<double>(planned) / kCellsPerNanosecond};
}

/// Adds up the peaks that are positive, which no path's score can exceed. NaN if any peak is.
[[gnu::noinline]] double add_gains(double sum, const double* peaks, int64_t count) {
  for (int64_t t = 0; t < count; ++t) sum += std::max(peaks[t], 0.0);  // in this order, a NaN is kept
  return sum;
}

/// Finds each frame's peak, and `ceiling`, a bound on every state. It stops early if that is not finite.
Steps find_peaks(const Task& task, double* peaks, double& ceiling) {
  const auto find = cpu::loops<cpu::AlignLoops>().reader(task.dtype).find_peaks;
  const int64_t classes = task.frames.classes;
  for (int64_t frame = 0; frame < task.frames.count && std::isfinite(ceiling);) {
    cpu::AlignFrames part = task.frames_from(frame, kItemsPerStep / (classes + 1) + 1);
    part.classes = std::min(classes, kItemsPerStep);
    find(part, peaks + frame);
    // With more classes than that, the part is one frame.
    for (int64_t first = kItemsPerStep; first < classes; first += kItemsPerStep) {
      co_yield kPause;
      part.first =
          static_cast<const std::byte*>(part.first) + kItemsPerStep * part.class_stride * size_of(task.dtype);
      part.classes = std::min(classes - first, kItemsPerStep);
      double peak = 0;
      find(part, &peak);
      if (peak > peaks[frame] || std::isnan(peak)) peaks[frame] = peak;
    }
    ceiling = add_gains(ceiling, peaks + frame, part.count);
    frame += part.count;
    const int64_t cells = part.count * ceil_div(classes, kScoresPerCell);
    co_yield step_for(cells, cells);
  }
}

/// The three passes, for a target that fits.
class Search {
 public:
  Search(const Task& task, const Plan& plan, const Buffers& buffers)
      : task_(task),
        plan_(plan),
        buffers_(buffers),
        lattice_(task, plan, buffers),
        band_(plan, buffers, lattice_) {}

  Steps run();

 private:
  enum class Pass : std::uint8_t { scout, forward, redo };

  double* checkpoint(int64_t window, int64_t strip) const;
  double* tile_input(int64_t block, int64_t strip) const;
  Step advance(Pass pass);
  void open_window(int64_t window, const Goal& goal);
  void choose_last_node();
  void trace_window();
  void record(int64_t frame, int64_t frame_in_block);
  void finish_spans();

  const Task& task_;
  const Plan& plan_;
  const Buffers& buffers_;
  Lattice lattice_;
  Band band_;

  /// The frame that the current pass has come to.
  int64_t frame_ = 0;
  /// The window that is being redone, and the lowest strip that has tile inputs.
  int64_t window_ = 0;
  int64_t window_first_strip_ = 0;
  /// The path's score, and its earliest state that is known so far.
  double score_ = -kInfinity;
  Node node_{};
  /// The summed probability of the blank frames since a wildcard last took one that is not blank.
  double pause_sum_ = 0;
};

Steps Search::run() {
  co_yield band_.sum_peaks();
  Goal end{.frame = plan_.frames,
           .lowest_position = plan_.labels - 1,
           .highest_position = plan_.labels,
           .floor = -kInfinity};
  if (plan_.scout_strips > 0) {
    band_.set_goal(0, end);
    while (frame_ < plan_.frames) co_yield advance(Pass::scout);
    choose_last_node();
    end.floor = score_;
    lattice_.restart();
    frame_ = 0;
  }

  // The forward pass stops at the last window, which would otherwise be done twice.
  const int64_t last = plan_.windows - 1;
  band_.set_goal(0, end);
  for (int64_t window = 0; plan_.windows > 1 && window <= last; ++window) {
    while (frame_ < window * plan_.window_frames) co_yield advance(Pass::forward);
    std::copy(lattice_.states(0), lattice_.states(plan_.strips), checkpoint(window, 0));
  }

  for (int64_t window = last; window >= 0; --window) {
    open_window(window, end);
    while (frame_ < end.frame) co_yield advance(Pass::redo);
    if (window == last) choose_last_node();
    if (score_ == -kInfinity) break;
    trace_window();
    const int64_t cells = (end.frame - frame_) * kCellsPerFrame;
    co_yield step_for(cells, cells);
    if (window == 0) break;
    end = {.frame = frame_,
           .lowest_position = node_.position,
           .highest_position = node_.position,
           .floor = lattice_.value(checkpoint(window, 0), node_)};
  }
  finish_spans();
  *task_.score = score_;
}

double* Search::checkpoint(int64_t window, int64_t strip) const {
  return buffers_.checkpoints + (window * plan_.strips + strip) * plan_.strip_states;
}

double* Search::tile_input(int64_t block, int64_t strip) const {
  const int64_t row = block - window_ * (plan_.window_frames / kAlignBlockFrames);
  const int64_t tile = row * plan_.window_strips + strip - window_first_strip_;
  return buffers_.tile_inputs + tile * (plan_.strip_states + kAlignBlockFrames);
}

/// Narrows the band, and takes its strips through the next block.
Step Search::advance(Pass pass) {
  const int64_t block = frame_ / kAlignBlockFrames;
  const int64_t end = std::min(frame_ + kAlignBlockFrames, band_.goal().frame);
  if (pass == Pass::scout) {
    band_.keep_near_best();
  } else {
    band_.drop_hopeless(frame_);
  }
  const StripRange strips = band_.enter_block(frame_, end);
  lattice_.advance(block, strips, pass == Pass::redo ? tile_input(block, strips.first) : nullptr);

  const StripRange planned = pass == Pass::scout ? strips : band_.reachable(frame_, end);
  const int64_t cells_per_strip = (end - frame_) * plan_.strip_positions;
  frame_ = end;
  return step_for((strips.end - strips.first) * cells_per_strip,
                  (planned.end - planned.first) * cells_per_strip);
}

/// Goes to the start of a window, with the states that can lead to `goal` at its end.
void Search::open_window(int64_t window, const Goal& goal) {
  window_ = window;
  frame_ = window * plan_.window_frames;
  band_.set_goal(frame_, goal);
  const auto [first, end] = band_.reachable(frame_, goal.frame);
  window_first_strip_ = first;
  if (window < plan_.windows - 1) {
    std::copy(checkpoint(window, first), checkpoint(window, end), lattice_.states(first));
  }
}

/// After the last frame, finds the best of the states in which a path may end.
void Search::choose_last_node() {
  score_ = -kInfinity;
  const auto consider = [&](Node node) {
    if (const double value = lattice_.value(lattice_.states(0), node); value > score_) {
      score_ = value;
      node_ = node;
    }
  };
  if (plan_.labels > 0) consider({plan_.labels - 1, kLabelState});
  consider({plan_.labels, kBlankState});
  if (plan_.has_wildcards) consider({plan_.labels, kWildcardState});
}

/// Follows the path back from `node_` to the start of the window, a tile at a time.
void Search::trace_window() {
  while (frame_ > window_ * plan_.window_frames) {
    const int64_t block = (frame_ - 1) / kAlignBlockFrames;
    const int64_t start = block * kAlignBlockFrames;
    const int64_t strip = node_.position / plan_.strip_positions;
    lattice_.replay(block, strip, frame_ - start, tile_input(block, strip));
    while (frame_ > start && node_.position >= strip * plan_.strip_positions) {
      --frame_;
      record(frame_, frame_ - start);
      node_ = lattice_.predecessor(node_, frame_ - start);
    }
  }
}

/// Writes into the path and the spans that `frame` is spent in `node_`. Frames come in falling order. Until
/// `finish_spans`, a span's score is a sum, and its end is 0 if it has no frames.
void Search::record(int64_t frame, int64_t frame_in_block) {
  task_.path[frame] = task_.blank;
  if (node_.kind == kBlankState) return;
  const double score = lattice_.score(node_, frame_in_block);
  int64_t index = buffers_.label_indices[node_.position];
  double sum = std::exp(score);
  if (node_.kind == kWildcardState) {
    // Of several wildcards in a row, the first takes the frames.
    index = node_.position == 0 ? 0 : buffers_.label_indices[node_.position - 1] + 1;
    // Its span runs from the first frame that is not blank to the last.
    if (score == lattice_.score({node_.position, kBlankState}, frame_in_block)) {
      pause_sum_ += sum;
      return;
    }
    if (task_.spans[index].end != 0) sum += pause_sum_;
    pause_sum_ = 0;
  }
  TokenSpan& span = task_.spans[index];
  if (span.end == 0) span.start = span.end = frame + 1;
  while (span.start > frame) task_.path[--span.start] = span.token;
  span.score += sum;
}

/// Turns sums into means, and puts each empty span at the end of the one before.
void Search::finish_spans() {
  int64_t previous_end = 0;
  for (TokenSpan& span : task_.spans) {
    if (span.end == 0) {
      span.start = span.end = previous_end;
    } else {
      span.score /= static_cast<double>(span.end - span.start);
    }
    previous_end = span.end;
  }
}

template <class T>
Steps fill_in_steps(T* values, int64_t count, T value) {
  return in_steps(count, [=](int64_t begin, int64_t end) { std::fill(values + begin, values + end, value); });
}

}  // namespace

Steps find_path(const Task& task, const Plan& plan, std::byte* memory) {
  Buffers buffers{};
  plan.lay_out(memory, buffers);
  co_yield fill_in_steps<int64_t>(task.path.data(), std::ssize(task.path), -1);
  double ceiling = 0;
  co_yield find_peaks(task, buffers.peaks, ceiling);
  // Below a finite ceiling no sum is +inf, so none is NaN, which the recursion's `max` would lose.
  if (!std::isfinite(ceiling) || !plan.fits) {
    *task.score = std::isfinite(ceiling) ? -kInfinity : std::numeric_limits<double>::quiet_NaN();
    co_return;
  }
  co_yield fill_in_steps<int32_t>(buffers.row_of_class, plan.classes, cpu::kAlignBlankRow);
  Search search(task, plan, buffers);
  co_yield search.run();
}

}  // namespace sternway::search::align
