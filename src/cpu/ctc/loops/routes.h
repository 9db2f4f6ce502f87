#pragma once

// Implements `Route` of table.h, which defines the terms. It owns a sequence's alpha, beta and emissions, in
// the types that a `Lattice` (ratios.h or exponents.h) names, and gives the lattice one tile at a time.
#include "cpu/ctc/loops/tiles.h"

namespace sternway::cpu::STERNWAY_ISA {

/// Hands out arrays one after another, each from a new cache line. Started at 0, it measures them.
struct Arena {
  template <class Element>
  STERNWAY_INLINE Element* take(int64_t count) {
    const std::uintptr_t first = (next + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
    next = first + count * sizeof(Element);
    return reinterpret_cast<Element*>(first);
  }

  std::uintptr_t next;
};

/// A tile's part of a lattice.
template <class Lattice>
struct LatticePart {
  int frames;
  /// The blocks that a path can have reached and can still finish from.
  int64_t first_block;
  int64_t end_block;
  /// By slot.
  typename Lattice::Emission* emissions;
  /// By block: alpha on the way forward, and beta on the way back.
  typename Lattice::States* states;
  /// Where the forward pass leaves a saved tile's alpha: `Lattice::kSavedPerBlock` for each of those blocks.
  typename Lattice::Saved* saved;
};

template <class T, class Lattice>
class RouteOver final : public Route<T> {
  using Emission = typename Lattice::Emission;
  using States = typename Lattice::States;
  using Saved = typename Lattice::Saved;

 public:
  static int64_t bytes(const LatticeShape& shape) { return RouteOver(shape, 0).arena_.next; }

  static Route<T>* start(const LatticeShape& shape, std::uintptr_t memory) {
    auto* const route = new (reinterpret_cast<void*>(memory)) RouteOver(shape, memory);
    route->lattice_.start_forward(route->alpha_);
    return route;
  }

  bool emit(const Tile& tile, const ScoreTile<T>& scores) override {
    return Tiles<T>::emit(scores, tile.frames, shape_, emissions_of(tile));
  }

  bool forward(const Tile& tile) override {
    if (tile.offset == 0) start_segment(tile);
    const LatticePart<Lattice> part = part_of(tile, alpha_);
    if (tile.saved) saved_end_ += (part.end_block - part.first_block) * Lattice::kSavedPerBlock;
    return lattice_.forward(tile, part);
  }

  TotalWeight start_backward() override { return lattice_.start_backward(alpha_, beta_); }

  bool backward(const Tile& tile, Compute<T>* posteriors) override {
    LatticePart<Lattice> part = part_of(tile, beta_);
    part.saved = saved_end_ -= (part.end_block - part.first_block) * Lattice::kSavedPerBlock;
    return lattice_.backward(tile, part, reinterpret_cast<VectorFor<T>*>(posteriors));
  }

  void write_gradient(const Tile& tile, const GradTile<T>& grad) override {
    Tiles<T>::write_gradient(grad, tile.frames, shape_.slots, emissions_of(tile));
  }

 private:
  /// Places the arrays after the route itself, and touches none of them.
  RouteOver(const LatticeShape& shape, std::uintptr_t memory)
      : shape_(shape), arena_{memory + sizeof(RouteOver)} {}

  /// The standard placement new is an inline function from outside this namespace.
  static void* operator new(std::size_t /*bytes*/, void* memory) { return memory; }

  static int64_t block_of(std::uint64_t position) { return position / Lattice::kPositions; }

  Emission* emissions_of(const Tile& tile) const {
    return emissions_ + (tile.saved ? tile.offset / kLanesFor<T> * shape_.slots : 0);
  }

  /// Empties the stack of saved alpha. Every segment but the last also copies alpha to its checkpoint on the
  /// first pass, and restores it from there when the backward pass recomputes the segment.
  void start_segment(const Tile& tile) {
    saved_end_ = saved_;
    if (saved_tiles_ == 0 || tile.first_frame + shape_.saved_frames >= shape_.frames) return;
    States* const checkpoint = checkpoints_ + tile.first_frame / shape_.saved_frames * blocks_;
    std::memcpy(tile.saved ? alpha_ : checkpoint, tile.saved ? checkpoint : alpha_, blocks_ * sizeof(States));
  }

  /// The tile's part. With L labels and T frames, only positions L - T + t to t lie on a path at frame t;
  /// the blocks cover those for the tile's frames and one more frame on each side.
  STERNWAY_INLINE LatticePart<Lattice> part_of(const Tile& tile, States* states) const {
    return {.frames = tile.frames,
            .first_block = block_of(max<int64_t>(shape_.labels - shape_.frames + tile.first_frame - 1, 0)),
            .end_block = block_of(min(shape_.labels, tile.first_frame + tile.frames)) + 1,
            .emissions = emissions_of(tile),
            .states = states,
            .saved = saved_end_};
  }

  const LatticeShape& shape_;
  Arena arena_;
  const int64_t blocks_ = block_of(shape_.labels) + 1;
  const int64_t saved_tiles_ = shape_.saved_frames / kLanesFor<T>;
  Lattice lattice_{shape_, blocks_, arena_};
  States* const alpha_ = arena_.take<States>(blocks_);
  States* const beta_ = arena_.take<States>(blocks_);
  /// [saved tiles, slots]. A tile that is not saved uses the first row.
  Emission* const emissions_ = arena_.take<Emission>(max<int64_t>(saved_tiles_, 1) * shape_.slots);
  /// A stack of the segment's alpha: the forward pass pushes each tile's, and the backward pass pops it.
  Saved* const saved_ = arena_.take<Saved>(saved_tiles_ * blocks_ * Lattice::kSavedPerBlock);
  Saved* saved_end_ = saved_;
  const int64_t earlier_segments_ = saved_tiles_ > 0 ? (shape_.frames - 1) / shape_.saved_frames : 0;
  States* const checkpoints_ = arena_.take<States>(earlier_segments_ * blocks_);
};

}  // namespace sternway::cpu::STERNWAY_ISA
