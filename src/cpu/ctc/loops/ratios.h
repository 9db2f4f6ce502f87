#pragma once

// The ratio route's recursions over one tile. Emissions are ratios q to the blank's, and states are doubles:
//     b'[u] = b[u] + l[u-1]        l'[u] = (l[u] + b[u] + (label u-1 differs ? l[u-1] : 0)) * q(label u)
// A blank state never falls, and a label state is at least q times its blank. So in units set by the least of
// a few neighbouring blanks nothing underflows for a stretch of frames, and overflow shows in the states.
//
// The backward pass is the derivative of the forward one in the same units. A state times its derivative is
// its posterior, so a derivative that underflows belongs to a state that does not matter.
#include "cpu/ctc/loops/table.h"
#include "cpu/simd/transpose.h"
#include "cpu/simd/weights.h"

namespace sternway::cpu::STERNWAY_ISA {

/// A block is `N` vectors, and each lane holds `N` positions in a row, which share a unit. Only one vector in
/// `N` then has to move a lane along.
template <int N>
struct RatioLattice {
  using V = Doubles;
  static constexpr int kWidth = kLanes<double>;
  static constexpr int kPositions = N * kWidth;
  static constexpr int kFrames = kLanes<float>;
  /// Frames between changes of unit.
  static constexpr int kStretch = kFrames < 8 ? kFrames : 8;
  static constexpr int kStretches = kFrames / kStretch;
  /// A change of unit takes a lane's least blank to 2^-kHeadroom. Its label is a ratio below that, and a
  /// stretch of ratios more must still leave a normal number.
  static constexpr int kHeadroom = 200;
  static_assert(kLargestRatio == 0x1p90F && kHeadroom + (1 + kStretch) * 90 <= 1022);
  /// Times a derivative that underflows, this is still no posterior to speak of.
  static constexpr double kLargestState = 0x1p970;
  static constexpr int kBias = Format<double>::kExponentBias;

  struct States {
    V blank[N];
    V label[N];
    /// The unit is 2^exponent. Derivatives have none of their own.
    Int64s exponent;
  };

  struct Units {
    /// What the states were multiplied by at the start of the stretch; 0 in a lane that no path has reached.
    V change;
    /// The unit of the lane before, in units of this one.
    V of_left;
  };

  struct Kept {
    V labels[kFrames][N];
    Units units[kStretches];
  };

  /// A float for each position of a block and each frame. Transposing the halves of a vector apart saves the
  /// costliest shuffles, but leaves their frames in turn: 0, kWidth, 1, kWidth + 1, and so on.
  using Cell = Vector<float, kWidth>;
  using Cells = Cell[N][kFrames];

  STERNWAY_INLINE static Cell& cell_at(Cells& cells, int vector, int64_t frame) {
    static constexpr auto kSeats = []<int... F>(std::integer_sequence<int, F...>) {
      struct Table {
        std::uint8_t floats_before[kFrames];
      };
      return Table{{(F % kWidth * 2 + F / kWidth) * kWidth...}};
    }
    (std::make_integer_sequence<int, kFrames>());
    return *reinterpret_cast<Cell*>(reinterpret_cast<float*>(cells[vector]) + kSeats.floats_before[frame]);
  }

  static constexpr int position_of(int cell) { return cell % kWidth * N + cell / kWidth; }

  template <class Ints>
  STERNWAY_INLINE static V power(Ints exponent) {
    return power_of_two<V>(min(max(exponent + kBias, Int64s{}), Int64s{} + (2 * kBias + 1)));
  }

  static void start(const LatticeTile<float>& all) {
    auto* const states = reinterpret_cast<States*>(all.states);
    auto* const skips = reinterpret_cast<double*>(all.skips);
    auto* const places = reinterpret_cast<std::uint32_t*>(all.work);
    const std::int32_t* const slots = all.slot_of_position;
    for (int64_t block = 0; block < all.last; ++block) {
      states[block] = States{};
      for (int cell = 0; cell < kPositions; ++cell) {
        const int64_t u = block * kPositions + position_of(cell);
        skips[block * kPositions + cell] = u > 0 && slots[u] != slots[u - 1] ? 1 : 0;
        places[block * kPositions + cell] = slots[u] * kWidth;
      }
    }
    states[0].blank[0][0] = 1;
  }

  /// A place is a slot times `kWidth`, which an address can scale without a shift.
  STERNWAY_INLINE static const std::uint32_t* places_of(const LatticeTile<float>& tile, int64_t block) {
    return reinterpret_cast<const std::uint32_t*>(tile.work) + block * kPositions;
  }
  STERNWAY_INLINE static Floats& at_place(float* by_slot, std::size_t place) {
    return *reinterpret_cast<Floats*>(reinterpret_cast<double*>(by_slot) + place);
  }

  /// With plain stores: the string instruction that GCC prefers takes longer to start than these to finish.
  STERNWAY_INLINE static void clear(V (&edge)[kFrames]) {
    V zero{};
    asm("" : "+m"(zero));
    STERNWAY_UNROLL
    for (V& each : edge) each = zero;
  }

  /// Returns the least ratios that it met.
  STERNWAY_INLINE static Floats spread(const LatticeTile<float>& tile, int64_t block, Cells& cells) {
    const std::uint32_t* const places = places_of(tile, block);
    Floats least = broadcast<Floats>(1);
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      Floats rows[kWidth];
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        rows[i] = at_place(tile.emissions, places[j * kWidth + i]);
        least = min(least, rows[i]);
      }
      transpose_squares<kWidth>(rows);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) store_bits(&cells[j][2 * i], rows[i]);
    }
    return least;
  }

  /// The reverse of `spread`, which adds.
  STERNWAY_INLINE static void collect(const LatticeTile<float>& tile, int64_t block, const Cells& cells,
                                      float* by_slot) {
    const std::uint32_t* const places = places_of(tile, block);
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      Floats rows[kWidth];
      // One load of both halves would have to wait for their stores to end.
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) rows[i] = join_halves(cells[j][2 * i], cells[j][2 * i + 1]);
      transpose_squares<kWidth>(rows);
      STERNWAY_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        std::size_t place = places[j * kWidth + i];
        const Floats sum = at_place(by_slot, place) + rows[i];
        asm("" : "+r"(place));  // or GCC would spend an instruction on the address
        at_place(by_slot, place) = sum;
      }
    }
  }

  /// `left` holds the exponents of the block before, and gets those of this one.
  STERNWAY_INLINE static Units change_units(States& states, Int64s& left) {
    V least = states.blank[0];
    STERNWAY_UNROLL
    for (int j = 1; j < N; ++j) least = min(least, states.blank[j]);
    const bool all_reached = all_lanes(least > 0);
    if (!all_reached) {
      least = states.blank[0];
      STERNWAY_UNROLL
      for (int j = 1; j < N; ++j) least = states.blank[j] > 0 ? min(least, states.blank[j]) : least;
    }
    // The bound keeps the change a normal number.
    const auto bits = bits_as<BitsOf<V>>(min(least, broadcast<V>(0x1p820)));
    const Int64s rise = bits_as<Int64s>(bits >> Format<double>::kMantissaBits) + (kHeadroom - kBias);
    V change = power_of_two<V>(kBias - rise);
    states.exponent += rise;
    if (!all_reached) {
      const auto reached = least > 0;
      change = keep(reached, change);
      // Paths will enter the other lanes from the left, so they take the unit that they find there.
      STERNWAY_UNROLL
      for (int lane = 0; lane < kWidth; ++lane)
        states.exponent = reached ? states.exponent : slide<kWidth - 1>(left, states.exponent);
    }
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      states.blank[j] *= change;
      states.label[j] *= change;
    }
    const V of_left = power(slide<kWidth - 1>(left, states.exponent) - states.exponent);
    left = states.exponent;
    return {change, of_left};
  }

  template <bool Keep>
  static bool forward_blocks(const LatticeTile<float>& given) {
    const LatticeTile<float> tile = given;
    // What each block leaves for the next: its last labels by frame, and its exponents.
    V edge[kFrames];
    clear(edge);
    Int64s left[kStretches];
    for (Int64s& exponent : left)
      exponent = Int64s{} + reinterpret_cast<const States*>(tile.states)[tile.first].exponent[0];
    Floats least = broadcast<Floats>(1);
    V largest{};
    V least_of_left = broadcast<V>(1);
    for (int64_t block = tile.first; block < tile.last; ++block) {
      Kept* const kept = Keep ? reinterpret_cast<Kept*>(tile.kept) + (block - tile.first) : nullptr;
      alignas(kVectorBytes) Cells ratios;
      least = min(least, spread(tile, block, ratios));
      const V* const skips = reinterpret_cast<const V*>(tile.skips) + block * N;
      States& stored = reinterpret_cast<States*>(tile.states)[block];
      States now = copy_of(stored);
      for (int stretch = 0; stretch < kStretches && stretch * kStretch < tile.frames; ++stretch) {
        const Units units = change_units(now, left[stretch]);
        if constexpr (Keep) kept->units[stretch] = {units.change, units.of_left};
        least_of_left = min(least_of_left, units.of_left);
        const V first_skip = skips[0] * units.of_left;
        for (int64_t f = stretch * kStretch, end = min<int64_t>(f + kStretch, tile.frames); f < end; ++f) {
          const V entering = slide<kWidth - 1>(edge[f], now.label[N - 1]);
          edge[f] = now.label[N - 1];
          largest += now.label[N - 1];
          STERNWAY_UNROLL
          for (int j = N - 1; j > 0; --j) {
            now.label[j] = fma(skips[j], now.label[j - 1], now.label[j] + now.blank[j]) *
                           widen_floats(cell_at(ratios, j, f));
            now.blank[j] += now.label[j - 1];
          }
          now.label[0] =
              fma(first_skip, entering, now.label[0] + now.blank[0]) * widen_floats(cell_at(ratios, 0, f));
          now.blank[0] = fma(units.of_left, entering, now.blank[0]);
          STERNWAY_UNROLL
          for (int j = 0; Keep && j < N; ++j) kept->labels[f][j] = now.label[j];
        }
        // The other labels of earlier frames have been added to a blank. A sum, unlike a maximum, keeps NaN.
        V sum = now.blank[0] + now.label[0];
        STERNWAY_UNROLL
        for (int j = 1; j < N; ++j) sum += now.blank[j] + now.label[j];
        largest += sum;
      }
      copy(now, stored);
    }
    return all_lanes((largest < kLargestState) & (least_of_left > 0)) &&
           all_lanes(least >= 1 / kLargestRatio);
  }

  static bool forward(const LatticeTile<float>& tile) {
    return (tile.kept != nullptr ? forward_blocks<true> : forward_blocks<false>)(tile);
  }

  static TotalWeight turn(const LatticeTile<float>& all, const float* forward_states, int64_t labels) {
    const auto* const forward = reinterpret_cast<const States*>(forward_states);
    auto* const backward = reinterpret_cast<States*>(all.states);
    for (int64_t block = 0; block < all.last; ++block) backward[block] = States{};
    const auto lane = [](int64_t u) { return u % kPositions / N; };
    const int64_t last = labels - 1;
    const int64_t exponent = forward[labels / kPositions].exponent[lane(labels)];
    double total = forward[labels / kPositions].blank[labels % N][lane(labels)];
    if (labels > 0) {
      const States& before = forward[last / kPositions];
      const double unit = power(Int64s{} + (before.exponent[lane(last)] - exponent))[0];
      total += before.label[last % N][lane(last)] * unit;
      backward[last / kPositions].label[last % N][lane(last)] = unit / total;
    }
    backward[labels / kPositions].blank[labels % N][lane(labels)] = 1 / total;
    return {total, exponent};
  }

  /// Each label's posterior replaces its ratio in `cells`.
  STERNWAY_INLINE static void backward_frames(States& stored, const Kept& kept, const V* skips, int frames,
                                              V (&edge)[kFrames], Cells& cells) {
    States now = copy_of(stored);
    for (int stretch = kStretches == 1 ? 0 : (frames - 1) / kStretch; stretch >= 0; --stretch) {
      const V of_left = kept.units[stretch].of_left;
      for (int64_t f = min((stretch + 1) * kStretch, frames) - 1; f >= stretch * kStretch; --f) {
        STERNWAY_UNROLL
        for (int j = 0; j < N; ++j) {
          Cell& cell = cell_at(cells, j, f);
          const V posterior = now.label[j] * kept.labels[f][j];
          now.label[j] *= widen_floats(cell);
          cell = convert_lanes<float>(posterior);
        }
        const V leaving = fma(skips[0], now.label[0], now.blank[0]) * of_left;
        STERNWAY_UNROLL
        for (int j = 0; j < N - 1; ++j) {
          now.blank[j] += now.label[j];
          now.label[j] = fma(skips[j + 1], now.label[j + 1], now.label[j] + now.blank[j + 1]);
        }
        now.blank[N - 1] += now.label[N - 1];
        now.label[N - 1] += slide<1>(leaving, edge[f]);
        edge[f] = leaving;
      }
      STERNWAY_UNROLL
      for (int j = 0; j < N; ++j) {
        now.blank[j] *= kept.units[stretch].change;
        now.label[j] *= kept.units[stretch].change;
      }
    }
    copy(now, stored);
  }

  static bool backward(const LatticeTile<float>& given, float* posterior_memory, int slots) {
    const LatticeTile<float> tile = given;
    auto* const posteriors = reinterpret_cast<Floats*>(posterior_memory);
    for (int slot = 0; slot < slots; ++slot) posteriors[slot] = Floats{};
    V edge[kFrames];
    clear(edge);
    for (int64_t block = tile.last - 1; block >= tile.first; --block) {
      alignas(kVectorBytes) Cells cells;
      spread(tile, block, cells);
      backward_frames(reinterpret_cast<States*>(tile.states)[block],
                      reinterpret_cast<const Kept*>(tile.kept)[block - tile.first],
                      reinterpret_cast<const V*>(tile.skips) + block * N, tile.frames, edge, cells);
      collect(tile, block, cells, posterior_memory);
    }
    Floats of_labels = slots % 2 != 0 ? posteriors[slots - 1] : Floats{};
#pragma GCC unroll 2
    for (int slot = 1; slot < slots; slot += 2) of_labels += posteriors[slot - 1] + posteriors[slot];
    posteriors[tile.blank_slot] = max(Floats{}, 1 - of_labels);
    // The derivative of a state that no path has reached yet can overflow, and would turn others to NaN.
    return all_lanes((of_labels < 1.001F) | ~first_lanes<Floats>(tile.frames));
  }

  // GCC would copy whole states through memory, 16 bytes at a time.
  STERNWAY_INLINE static void copy(const States& from, States& to) {
    STERNWAY_UNROLL
    for (int j = 0; j < N; ++j) {
      to.blank[j] = from.blank[j];
      to.label[j] = from.label[j];
    }
    to.exponent = from.exponent;
  }

  STERNWAY_INLINE static States copy_of(const States& from) {
    States to;
    copy(from, to);
    return to;
  }

  static constexpr RatioLoops kLoops{kPositions, sizeof(Kept) / sizeof(float), start, forward, turn,
                                     backward};
};

}  // namespace sternway::cpu::STERNWAY_ISA
