#pragma once

// The exponent route's recursions over one tile; table.h defines the terms, and rules/ctc/recursion.h has the
// recursion. Every state and emission is a mantissa with an integer exponent, so no step can fail. A block is
// one vector of consecutive positions. Alpha and beta both include the emission of their own frame.
#include "cpu/ctc/loops/routes.h"

namespace sternway::cpu::STERNWAY_ISA {

template <class C>
class ExponentLattice {
  using W = Weights<C>;
  using V = Vector<C>;
  using I = IntsOf<V>;
  using Part = LatticePart<ExponentLattice>;
  static constexpr int kWidth = kLanes<C>;

 public:
  static constexpr int kPositions = kWidth;
  using Emission = W;
  /// The labels' alpha is saved as [frames, blocks]. The blank's posterior needs no alpha.
  using Saved = W;
  static constexpr int kSavedPerBlock = kWidth;

  /// A block's alpha or beta.
  struct States {
    W blank;
    W label;
  };

  STERNWAY_INLINE ExponentLattice(const LatticeShape& shape, int64_t blocks, Arena& arena)
      : shape_(shape),
        blocks_(blocks),
        skips_(arena.take<I>(blocks)),
        by_position_(arena.take<W>(blocks * kWidth)),
        anchors_(arena.take<States>(shape.saved_frames / kFramesPerAnchor * blocks)) {}

  /// Fills `skips_`, and puts all of alpha in the first blank.
  [[gnu::noinline]] void start_forward(States* alpha) const {
    const std::int32_t* const slots = shape_.slot_of_position;
    I* const skips = skips_;
    for (std::uint64_t u = 0, end = blocks_ * kWidth; u < end; ++u)
      skips[u / kWidth][u % kWidth] = u > 0 && slots[u] != slots[u - 1] ? -1 : 0;
    start_in_blank(alpha, 0);
  }

  [[gnu::noinline]] bool forward(const Tile& tile, const Part& part) const {
    if (tile.saved && tile.offset % kFramesPerAnchor == 0)
      std::memcpy(anchor_of(tile), part.states, blocks_ * sizeof(States));
    gather_emissions(part);
    tile.saved ? forward_frames<true>(part) : forward_frames<false>(part);
    return true;
  }

  /// Starts beta as if one more frame held only the last blank, and returns the total weight.
  [[gnu::noinline]] TotalWeight start_backward(const States* alpha, States* beta) {
    start_in_blank(beta, shape_.labels);
    return total_ = total_weight(alpha, beta, max<int64_t>(shape_.labels - 1, 0) / kWidth, blocks_);
  }

  [[gnu::noinline]] bool backward(const Tile& tile, const Part& part, V* posteriors) {
    gather_emissions(part);
    backward_frames(part);
    scatter_posteriors(part, posteriors);
    if (tile.first_frame > 0 && tile.offset % kFramesPerAnchor == 0)
      total_ = total_weight(anchor_of(tile), part.states, part.first_block, part.end_block);
    return true;
  }

 private:
  /// An anchor is a copy of alpha, from which the backward pass measures the total weight again.
  States* anchor_of(const Tile& tile) const { return anchors_ + tile.offset / kFramesPerAnchor * blocks_; }

  /// Sets the blank at `position` to one, and all other states to zero.
  void start_in_blank(States* states, int64_t position) const {
    for (int64_t v = 0, blocks = blocks_; v < blocks; ++v) states[v] = {W::zero(), W::zero()};
    states[position / kWidth].blank.exponent[position % kWidth] = 0;
  }

  /// Gathers each label's emissions into `by_position_`, transposed so that positions lie in the lanes.
  STERNWAY_INLINE void gather_emissions(const Part& part) const {
    const std::int32_t* slots = shape_.slot_of_position + part.first_block * kWidth;
    const W* const by_slot = part.emissions;
    W* block = by_position_;
    const auto gather = [&]<class Field>(Field W::*field) __attribute__((always_inline)) {
      V rows[kWidth];
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) rows[i] = bits_as<V>(by_slot[slots[i]].*field);
      transpose(rows);
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) block[f].*field = bits_as<Field>(rows[f]);
    };
    for (int64_t v = part.end_block - part.first_block; v > 0; --v, slots += kWidth, block += kWidth) {
      gather(&W::mantissa);
      gather(&W::exponent);
    }
  }

  /// Brings mantissas back to [1, 2), which `Weights` needs after every tile.
  STERNWAY_INLINE static void normalise(States* states, int64_t count) {
    for (int64_t v = 0; v < count; ++v)
      states[v] = {states[v].blank.normalised(), states[v].label.normalised()};
  }

  /// A block's alpha at the next frame, before that frame's emissions. `left` is the previous block's labels.
  STERNWAY_INLINE static States transition(const States& alpha, W left, I skips) {
    const W into_blank = alpha.blank + W::template window<kWidth - 1>(left, alpha.label);
    return {into_blank, alpha.label + W::select(skips, into_blank, alpha.blank)};
  }

  template <bool Save>
  [[gnu::noinline]] void forward_frames(const Part& part) const {
    const int64_t count = part.end_block - part.first_block;
    States* const alpha = part.states + part.first_block;
    const I* const skips = skips_ + part.first_block;
    const W* const emissions = by_position_;
    const W& of_blank = part.emissions[shape_.blank_slot];
    W* saved = part.saved;
    for (int f = 0, frames = part.frames; f < frames; ++f) {
      const W blank = of_blank.lane(f);
      W left = W::zero();
      for (int64_t v = 0; v < count; ++v) {
        const States now = alpha[v];
        const States next = transition(now, left, skips[v]);
        const W label = next.label * emissions[v * kWidth + f];
        left = now.label;
        alpha[v] = {next.blank * blank, label};
        if constexpr (Save) *saved++ = label;
      }
    }
    normalise(alpha, count);
  }

  /// The weight of all paths, from alpha at one frame and beta at the next, over blocks `first` to `end`.
  TotalWeight total_weight(const States* alpha, const States* beta, int64_t first, int64_t end) const {
    W left = W::zero();
    W sum = W::zero();
    for (int64_t v = first; v < end; ++v) {
      const States next = transition(alpha[v], left, skips_[v]);
      left = alpha[v].label;
      sum = sum + (next.blank * beta[v].blank + next.label * beta[v].label);
    }
    const auto top = reduce_max(sum.exponent);
    return {reduce_sum(sum.in_units_of(I{} + top)), top};
  }

  /// Takes beta back over the tile, by the transpose of `transition`. The mantissa of each emission in
  /// `by_position_` is replaced by its label's posterior times the total's mantissa.
  STERNWAY_INLINE void backward_frames(const Part& part) const {
    const int64_t count = part.end_block - part.first_block;
    States* const beta = part.states + part.first_block;
    const I* const skips = skips_ + part.first_block;
    W* const emissions = by_position_;
    const W& of_blank = part.emissions[shape_.blank_slot];
    const W* alpha = part.saved + part.frames * count;
    const I total_exponent = I{} + static_cast<Lane<I>>(total_.exponent);
    for (int f = part.frames - 1; f >= 0; --f) {
      const W blank = of_blank.lane(f);
      W right = W::zero();
      for (int64_t v = count - 1; v >= 0; --v) {
        const States now = beta[v];
        const W from_blank = now.blank + now.label;
        const W onwards = W::select(skips[v], from_blank, now.blank);
        const W from_label = now.label + W::template window<1>(onwards, right);
        right = onwards;
        W& emission = emissions[v * kWidth + f];
        beta[v] = {from_blank * blank, from_label * emission};
        emission.mantissa = (*--alpha * from_label).in_units_of(total_exponent);
      }
    }
    normalise(beta, count);
  }

  /// Transposes what `backward_frames` left, divides it by the total's mantissa, and adds it up by slot.
  STERNWAY_INLINE void scatter_posteriors(const Part& part, V* posteriors) const {
    const std::int32_t* slots = shape_.slot_of_position + part.first_block * kWidth;
    const W* block = by_position_;
    const V share = broadcast<V>(static_cast<C>(1 / total_.mantissa));
    for (int slot = 0, count = shape_.slots; slot < count; ++slot) posteriors[slot] = V{};
    V of_labels{};
    for (int64_t v = part.end_block - part.first_block; v > 0; --v, slots += kWidth, block += kWidth) {
      V rows[kWidth];
      STERNWAY_UNROLL
      for (int f = 0; f < kWidth; ++f) rows[f] = block[f].mantissa;
      transpose(rows);
      V sum{};
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        posteriors[slots[i]] = fma(rows[i], share, posteriors[slots[i]]);
        sum += rows[i];
      }
      of_labels += sum;
    }
    // The blank's posterior is 1 minus the labels', or exactly 0 where it is masked (scores -inf).
    const auto unmasked = part.emissions[shape_.blank_slot].exponent > kEmissionFloor;
    posteriors[shape_.blank_slot] = keep(unmasked, max(V{}, 1 - of_labels * share));
  }

  const LatticeShape& shape_;
  int64_t blocks_;
  /// By block, all ones where a path may come straight from the label before.
  I* skips_;
  /// The current tile's emissions, [its blocks, frames].
  W* by_position_;
  /// Alpha before every `kFramesPerAnchor`-th frame of the segment, where `total_` is measured afresh.
  States* anchors_;
  TotalWeight total_{};
};

}  // namespace sternway::cpu::STERNWAY_ISA
