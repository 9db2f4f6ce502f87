#pragma once

// The two ways through a sequence's lattice, tile by tile. loops/ratios.h and loops/lattice.h have
// their arithmetic.
#include <cstring>
#include <optional>

#include "cpu/ctc/loops/table.h"
#include "cpu/ctc/workspace.h"
#include "rules/ctc/recursion.h"

namespace sternway::cpu {

inline double log_of(TotalWeight total) {
  return std::log(total.mantissa) + static_cast<double>(total.exponent) * kLn2;
}

/// The faster route. Its steps return false when the scores are beyond its range.
template <class T>
class RatioRoute {
 public:
  static constexpr int kVectorsPerSlot = 1;
  static constexpr bool kShiftsByBlank = true;

  RatioRoute(const CtcLoops<T>& loops, const CtcWorkspace<float>& memory, int64_t labels)
      : loops_(loops), memory_(memory), lattice_(loops.ratio_lattice(labels)) {}

  int block_positions() const { return lattice_.positions; }
  int64_t kept_size(const LatticeTile<float>& tile) const {
    return lattice_.kept_size * (tile.last - tile.first);
  }

  void start(const LatticeTile<float>& all) const { lattice_.start(all); }

  bool emit(const ScoreTile<T>& scores, const LatticeTile<float>& tile, int64_t frame) const {
    return loops_.emit_ratios(scores, tile.blank_slot, tile.emissions, memory_.shifts + frame,
                              memory_.sums + frame);
  }

  bool forward(const LatticeTile<float>& tile, int64_t /*step*/) const { return lattice_.forward(tile); }

  /// Starts the backward states of `all`, and returns the logarithm of the weight of all paths.
  std::optional<double> turn(const LatticeTile<float>& all, int64_t /*frames*/, int64_t labels) const {
    const double log_total = log_of(lattice_.turn(all, memory_.forward_states, labels));
    return std::isfinite(log_total) ? std::optional(log_total) : std::nullopt;
  }

  bool backward(const LatticeTile<float>& tile, int slots, int64_t frame, int64_t /*step*/) const {
    return lattice_.backward(tile, memory_.posteriors_at(frame, slots), slots);
  }

  auto tile_writer() const { return loops_.write_ratio_tile; }

 private:
  const CtcLoops<T>& loops_;
  const CtcWorkspace<float>& memory_;
  const RatioLoops& lattice_;
};

/// Gives every state an exponent. Only `turn` can fail, when the total owes something to the floors.
template <class T>
class ExponentRoute {
 public:
  using C = Compute<T>;
  static constexpr int kVectorsPerSlot = 2;
  static constexpr bool kShiftsByBlank = false;

  ExponentRoute(const CtcLoops<T>& loops, const CtcWorkspace<C>& memory) : loops_(loops), memory_(memory) {}

  int block_positions() const { return loops_.lanes; }
  int64_t kept_size(const LatticeTile<C>& tile) const {
    return 2 * loops_.lanes * tile.frames * (tile.last - tile.first);
  }

  void start(const LatticeTile<C>& all) const {
    const std::int32_t* const slots = all.slot_of_position;
    for (int64_t u = 0; u < all.last * loops_.lanes; ++u)
      std::memset(all.skips + u, u > 0 && slots[u] != slots[u - 1] ? 0xFF : 0, sizeof(C));
    loops_.start(all.states, all.last, 0);
  }

  bool emit(const ScoreTile<T>& scores, const LatticeTile<C>& tile, int64_t frame) {
    met_deep_score_ |= loops_.emit(scores, tile.emissions, memory_.shifts + frame, memory_.sums + frame);
    return true;
  }

  bool forward(const LatticeTile<C>& tile, int64_t step) const {
    if (tile.kept != nullptr && step % kFramesPerAnchor == 0)
      std::copy_n(tile.states, memory_.states_size, anchor_at(step));
    loops_.forward(tile);
    return true;
  }

  std::optional<double> turn(LatticeTile<C> all, int64_t frames, int64_t labels) {
    loops_.start(all.states, all.last, labels);
    all.first = std::max<int64_t>(labels - 1, 0) / loops_.lanes;
    total_ = loops_.total(all, memory_.forward_states);
    const auto raised_floor =
        static_cast<int64_t>(met_deep_score_ ? kDeepestScore * kLog2E - kEmissionFloor : 0);
    return clears_floors(total_.exponent - raised_floor, frames) ? std::optional(log_of(total_))
                                                                 : std::nullopt;
  }

  bool backward(const LatticeTile<C>& tile, int slots, int64_t frame, int64_t step) {
    loops_.backward(tile, total_, memory_.posteriors_at(frame, slots), slots);
    if (frame > 0 && step % kFramesPerAnchor == 0) total_ = loops_.total(tile, anchor_at(step));
    return true;
  }

  auto tile_writer() const { return loops_.write_tile; }

 private:
  C* anchor_at(int64_t step) const { return memory_.anchors + step / kFramesPerAnchor * memory_.states_size; }

  const CtcLoops<T>& loops_;
  const CtcWorkspace<C>& memory_;
  bool met_deep_score_ = false;
  TotalWeight total_{};
};

}  // namespace sternway::cpu
