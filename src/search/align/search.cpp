#include "search/align/search.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/simd/instruction_set.h"

namespace sternway::search {
namespace {

using cpu::kAlignBlockFrames;
using cpu::kBlankState;
using cpu::kLabelState;
using cpu::kWildcardState;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kScoresPerStep = 1 << 20;

}  // namespace

AlignSearch::AlignSearch(const AlignTask& task, const AlignPlan& plan, std::byte* memory)
    : task_(task), plan_(plan) {
  plan.lay_out(memory, buffers_);
  std::ranges::fill(task.path, -1);
}

AlignSearch::Cells AlignSearch::step() {
  if (phase_ == Phase::check_scores) return check_scores();
  if (phase_ == Phase::scout) return scout();
  return phase_ == Phase::first_pass ? first_pass() : second_pass();
}

void AlignSearch::finish(double score) {
  *task_.score = score;
  phase_ = Phase::done;
}

AlignSearch::Cells AlignSearch::check_scores() {
  const cpu::AlignFrames frames = task_.frames_from(frame_, kScoresPerStep / plan_.classes + 1);
  cpu::loops<cpu::AlignLoops>().reader(task_.dtype).find_peaks(frames, buffers_.peaks + frame_);
  for (const int64_t end = frame_ + frames.count; frame_ < end; ++frame_) {
    ceiling_ += std::max(buffers_.peaks[frame_], 0.0);  // in this order, a NaN is kept
  }

  // Below a finite ceiling no sum is +inf, so none is NaN, which `max` would lose.
  if (!std::isfinite(ceiling_)) {
    finish(std::numeric_limits<double>::quiet_NaN());
  } else if (frame_ == plan_.frames && !plan_.fits) {
    finish(-kInfinity);
  } else if (frame_ == plan_.frames) {
    lattice_.emplace(task_, plan_, buffers_);
    band_.emplace(plan_, buffers_, *lattice_);
    start_pass(plan_.scout_strips > 0 ? Phase::scout : Phase::first_pass, -kInfinity);
  }
  const int64_t cells = frames.count * ceil_div(frames.classes, kScoresPerCell);
  return {cells, cells};
}

void AlignSearch::start_pass(Phase phase, double floor) {
  phase_ = phase;
  frame_ = 0;
  band_->aim(0, {plan_.frames, plan_.labels - 1, plan_.labels, floor});
}

double* AlignSearch::checkpoint(int64_t window, int64_t strip) const {
  return buffers_.checkpoints + (window * plan_.strips + strip) * plan_.strip_states;
}

double* AlignSearch::tile_input(int64_t block, int64_t strip) const {
  const int64_t row = block - window_ * (plan_.window_frames / kAlignBlockFrames);
  const int64_t tile = row * plan_.window_strips + strip - window_first_strip_;
  return buffers_.tile_inputs + tile * (plan_.strip_states + kAlignBlockFrames);
}

AlignSearch::Cells AlignSearch::advance() {
  const int64_t block = frame_ / kAlignBlockFrames;
  const int64_t end = std::min(frame_ + kAlignBlockFrames, band_->goal().frame);
  if (phase_ == Phase::scout) {
    band_->keep_near_best();
  } else {
    band_->drop_hopeless(frame_);
  }
  const StripRange strips = band_->enter(frame_, end);
  lattice_->advance(block, strips, phase_ == Phase::second_pass ? tile_input(block, strips.first) : nullptr);

  const StripRange planned = phase_ == Phase::scout ? strips : band_->reachable(frame_, end);
  const int64_t cells_per_strip = (end - frame_) * plan_.strip_positions;
  frame_ = end;
  return {(strips.end - strips.first) * cells_per_strip, (planned.end - planned.first) * cells_per_strip};
}

AlignSearch::Cells AlignSearch::scout() {
  if (frame_ < plan_.frames) return advance();
  choose_last_node();
  lattice_->restart();
  start_pass(Phase::first_pass, score_);
  return {};
}

// It stops at the last window, which the second pass starts with.
AlignSearch::Cells AlignSearch::first_pass() {
  if (frame_ % plan_.window_frames == 0) {
    const int64_t window = frame_ / plan_.window_frames;
    if (plan_.windows > 1)
      std::copy(lattice_->states(0), lattice_->states(plan_.strips), checkpoint(window, 0));
    if (window == plan_.windows - 1) {
      open_window(window, band_->goal());
      phase_ = Phase::second_pass;
      return {};
    }
  }
  return advance();
}

void AlignSearch::open_window(int64_t window, const AlignGoal& goal) {
  window_ = window;
  frame_ = window * plan_.window_frames;
  band_->aim(frame_, goal);
  const auto [first, end] = band_->reachable(frame_, goal.frame);
  window_first_strip_ = first;
  if (window < plan_.windows - 1) {
    std::copy(checkpoint(window, first), checkpoint(window, end), lattice_->states(first));
  }
}

AlignSearch::Cells AlignSearch::second_pass() {
  if (frame_ < band_->goal().frame) return advance();
  if (window_ == plan_.windows - 1) choose_last_node();
  if (score_ == -kInfinity) {
    finish(score_);
    return {};
  }
  trace_window();
  const int64_t cells = (band_->goal().frame - frame_) * kCellsPerFrame;
  if (window_ == 0) {
    finish_spans();
    finish(score_);
  } else {
    const double value = lattice_->value(checkpoint(window_, 0), node_);
    open_window(window_ - 1, {frame_, node_.position, node_.position, value});
  }
  return {cells, cells};
}

void AlignSearch::choose_last_node() {
  score_ = -kInfinity;
  const auto consider = [&](AlignNode node) {
    if (const double value = lattice_->value(lattice_->states(0), node); value > score_) {
      score_ = value;
      node_ = node;
    }
  };
  if (plan_.labels > 0) consider({plan_.labels - 1, kLabelState});
  consider({plan_.labels, kBlankState});
  if (plan_.has_wildcards) consider({plan_.labels, kWildcardState});
}

void AlignSearch::trace_window() {
  while (frame_ > window_ * plan_.window_frames) {
    const int64_t block = (frame_ - 1) / kAlignBlockFrames;
    const int64_t start = block * kAlignBlockFrames;
    const int64_t strip = node_.position / plan_.strip_positions;
    lattice_->replay(block, strip, frame_ - start, tile_input(block, strip));
    while (frame_ > start && node_.position >= strip * plan_.strip_positions) {
      --frame_;
      visit(frame_, frame_ - start);
      node_ = lattice_->predecessor(node_, frame_ - start);
    }
  }
}

// Frames come in falling order. Until `finish_spans`, a span's score is a sum.
void AlignSearch::visit(int64_t frame, int64_t frame_in_block) {
  task_.path[frame] = task_.blank;
  if (node_.kind == kBlankState) return;
  const double score = lattice_->score(node_, frame_in_block);
  int64_t index = buffers_.label_indices[node_.position];
  double sum = std::exp(score);
  if (node_.kind == kWildcardState) {
    // Of several wildcards in a row, the first takes the frames.
    index = node_.position == 0 ? 0 : buffers_.label_indices[node_.position - 1] + 1;
    // Its span runs from the first frame that is not blank to the last.
    if (score == lattice_->score({node_.position, kBlankState}, frame_in_block)) {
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

void AlignSearch::finish_spans() {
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

}  // namespace sternway::search
