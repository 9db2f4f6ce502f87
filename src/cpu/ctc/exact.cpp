#include "cpu/ctc/exact.h"

#include <algorithm>

namespace sternway::cpu {

ExactLattice::ExactLattice(std::span<const std::int32_t> slot_of_label, int slots, int blank_slot,
                           int64_t frames, Emit emit)
    : labels_(slot_of_label),
      blank_slot_(blank_slot),
      period_(static_cast<int64_t>(std::sqrt(static_cast<double>(frames))) + 1),
      emit_(std::move(emit)),
      emissions_(static_cast<std::size_t>(slots)),
      posteriors_(emissions_.size()),
      backward_(labels_.size() + 1) {
  Frame states = backward_;
  states.front().blank = backward_.back().blank = {0, 0};
  for (int64_t frame = 0; frame < frames; ++frame) {
    if (frame % period_ == 0) checkpoints_.push_back(states);
    advance(states, frame);
  }
  total_ = states.back().blank + (labels_.empty() ? SplitLog() : states[labels_.size() - 1].label);
}

void ExactLattice::advance(Frame& states, int64_t frame) {
  emit_(frame, emissions_);
  for (std::size_t u = states.size(); u-- > 0;) {
    States& here = states[u];
    const SplitLog into_blank = here.blank + (u > 0 ? states[u - 1].label : SplitLog());
    if (u < labels_.size())
      here.label = (here.label + (skips(u) ? into_blank : here.blank)) * emission(labels_[u]);
    here.blank = into_blank * emission(blank_slot_);
  }
}

std::span<const double> ExactLattice::posteriors(int64_t frame) {
  if (pending_.empty()) {
    Frame states = std::move(checkpoints_[static_cast<std::size_t>(frame / period_)]);
    for (int64_t redone = frame - frame % period_; redone <= frame; ++redone) {
      advance(states, redone);
      pending_.push_back(states);
    }
  }
  const Frame& forward = pending_.back();
  emit_(frame, emissions_);
  std::fill(posteriors_.begin(), posteriors_.end(), 0.0);
  SplitLog right;
  for (std::size_t u = backward_.size(); u-- > 0;) {
    States& here = backward_[u];
    const SplitLog from_blank = here.blank + here.label;
    const SplitLog from_label = here.label + right;
    right = skips(u) ? from_blank : here.blank;
    posteriors_[static_cast<std::size_t>(blank_slot_)] += (forward[u].blank * from_blank).share_of(total_);
    here.blank = from_blank * emission(blank_slot_);
    if (u == labels_.size()) continue;
    posteriors_[static_cast<std::size_t>(labels_[u])] += (forward[u].label * from_label).share_of(total_);
    here.label = from_label * emission(labels_[u]);
  }
  pending_.pop_back();
  return posteriors_;
}

}  // namespace sternway::cpu
