#include "cpu/ctc/exact.h"

#include <algorithm>
#include <utility>

namespace sternway::cpu {

/// Whether a path may go from label u - 1 straight to label u.
static bool can_skip(const LatticeShape& shape, std::size_t u) {
  const std::int32_t* const slots = shape.slot_of_position;
  return u > 0 && std::cmp_less(u, shape.labels) && slots[u] != slots[u - 1];
}

bool has_path(const LatticeShape& shape,
              const std::function<void(int64_t frame, std::span<char> masked)>& find_masked) {
  using Bits = std::vector<std::uint64_t>;
  const auto count = static_cast<std::size_t>(shape.labels);
  const std::size_t words = count / 64 + 1;
  const auto bit = [](std::size_t u) { return std::uint64_t{1} << u % 64; };
  Bits all_labels(words);
  Bits skips(words);
  for (std::size_t u = 0; u < count; ++u) {
    all_labels[u / 64] |= bit(u);
    if (can_skip(shape, u)) skips[u / 64] |= bit(u);
  }

  Bits blanks(words);
  Bits labels(words);
  Bits unmasked = all_labels;
  std::vector<char> masked(static_cast<std::size_t>(shape.slots));
  std::vector<char> masked_before = masked;
  InterruptMeter interrupts;
  blanks[0] = 1;
  for (int64_t frame = 0; frame < shape.frames; ++frame) {
    interrupts.add(shape.labels + shape.slots);
    find_masked(frame, masked);
    if (masked != masked_before) {
      unmasked = all_labels;
      for (std::size_t u = 0; u < count; ++u)
        unmasked[u / 64] ^= masked[shape.slot_of_position[u]] != 0 ? bit(u) : 0;
      masked_before = masked;
    }
    std::uint64_t any = 0;
    for (std::size_t w = words; w-- > 0;) {
      const std::uint64_t left = labels[w] << 1 | (w > 0 ? labels[w - 1] >> 63 : 0);
      labels[w] = (labels[w] | blanks[w] | (left & skips[w])) & unmasked[w];
      blanks[w] = masked[shape.blank_slot] != 0 ? 0 : blanks[w] | left;
      any |= labels[w] | blanks[w];
    }
    if (any == 0) return false;
  }
  return (blanks[count / 64] & bit(count)) != 0 ||
         (count > 0 && (labels[(count - 1) / 64] & bit(count - 1)) != 0);
}

template <class C>
ExactLattice<C>::ExactLattice(const LatticeShape& shape, ReadScores read_scores, ReadScores read_vector)
    : shape_(shape),
      positions_(shape.labels + 1),
      period_(static_cast<int64_t>(std::sqrt(static_cast<double>(shape.frames))) + 1),
      read_scores_(std::move(read_scores)),
      read_vector_(std::move(read_vector)),
      scores_(static_cast<std::size_t>(shape.slots)),
      vector_(scores_.size()),
      emissions_(scores_.size()),
      slot_posteriors_(scores_.size()),
      shares_(period_ * positions_),
      state_posteriors_(positions_),
      share_tangents_(read_vector_ ? shares_.size() : 0),
      state_tangents_(read_vector_ ? positions_ : 0) {
  std::vector<States> alpha(positions_);
  alpha.front().blank.set_to_exp(0);
  for (int64_t frame = 0; frame < shape.frames; ++frame) {
    if (frame % period_ == 0) checkpoints_.push_back(alpha);
    advance(alpha, frame);
  }
  // Paths end in the last blank or the last label.
  auto end = alpha.back().blank.as_sum();
  if (positions_ > 1) {
    end = Weight::add(end, alpha[positions_ - 2].label.as_sum());
    state_posteriors_[positions_ - 2].label = end.share;
  }
  state_posteriors_.back().blank = 1 - end.share;
  if (read_vector_) {
    const std::size_t last_label = positions_ - std::min<std::size_t>(positions_, 2);
    const MixedMean all = mix_means(alpha.back().means.blank, alpha[last_label].means.label, end.share);
    mean_of_paths_ = all.mean;
    state_tangents_[last_label].label = all.share_tangent;
    state_tangents_.back().blank = -all.share_tangent;
  }
  total_.set_to_exp(0);
  total_.set_to_product(end, total_);
}

template <class C>
double ExactLattice<C>::log_total(std::span<const C> shifts) const {
  Weight shifted = total_;
  for (Weight factor{}; const C shift : shifts) {
    factor.set_to_exp(-shift);
    shifted.set_to_product(shifted.as_sum(), factor);
  }
  return shifted.logarithm();
}

template <class C>
void ExactLattice<C>::advance(std::vector<States>& alpha, int64_t frame) {
  interrupts_.add(static_cast<int64_t>(positions_ + scores_.size()) * 4 * Weight::kDigits);
  read_scores_(frame, scores_);
  if (read_vector_) read_vector_(frame, vector_);
  for (std::size_t slot = 0; slot < scores_.size(); ++slot) emissions_[slot].set_to_exp(scores_[slot]);
  ArrivalShares* const shares = &shares_[frame % period_ * positions_];
  // From right to left, so that each state is read before it is overwritten.
  for (std::size_t u = positions_; u-- > 0;) {
    auto& [blank, label, means] = alpha[u];
    const auto into_blank = u > 0 ? Weight::add(blank.as_sum(), alpha[u - 1].label.as_sum()) : blank.as_sum();
    shares[u] = {into_blank.share, 0};
    if (u + 1 < positions_) {
      const auto into_label = Weight::add(label.as_sum(), can_skip(shape_, u) ? into_blank : blank.as_sum());
      shares[u].into_label = into_label.share;
      label.set_to_product(into_label, emissions_[shape_.slot_of_position[u]]);
    }
    blank.set_to_product(into_blank, emissions_[shape_.blank_slot]);
    if (!read_vector_) continue;
    share_tangents_[frame % period_ * positions_ + u] =
        advance_means(means, u > 0 ? alpha[u - 1].means.label : 0, shares[u], can_skip(shape_, u),
                      vector_[shape_.blank_slot], vector_[shape_.slot_of_position[u]]);
  }
}

template <class C>
void ExactLattice<C>::write_posteriors(int64_t frame, C* posteriors, int64_t stride) {
  // The forward pass has left the shares of the last period; each earlier one is redone at its last frame.
  if (frame / period_ + 1 < std::ssize(checkpoints_)) {
    checkpoints_.pop_back();
    for (int64_t redone = frame + 1 - period_; redone <= frame; ++redone)
      advance(checkpoints_.back(), redone);
  }
  const ArrivalShares* const shares = &shares_[frame % period_ * positions_];
  std::ranges::fill(slot_posteriors_, 0.0);
  double from_right = 0;
  double tangent_from_right = 0;
  for (std::size_t u = positions_; u-- > 0;) {
    StatePosteriors& here = state_posteriors_[u];
    StatePosteriors& written = read_vector_ ? state_tangents_[u] : here;
    slot_posteriors_[shape_.blank_slot] += written.blank;
    if (u + 1 < positions_) slot_posteriors_[shape_.slot_of_position[u]] += written.label;
    double to_left = 0;
    if (read_vector_) {
      written =
          flow_tangents_back(here, shares[u], written, share_tangents_[frame % period_ * positions_ + u],
                             can_skip(shape_, u), to_left);
      written.label += std::exchange(tangent_from_right, to_left);
    }
    here = flow_back(here, shares[u], can_skip(shape_, u), to_left);
    here.label += std::exchange(from_right, to_left);
  }
  for (int i = 0; i < shape_.slots; ++i) posteriors[i * stride] = static_cast<C>(slot_posteriors_[i]);
}

template class ExactLattice<float>;
template class ExactLattice<double>;

}  // namespace sternway::cpu
